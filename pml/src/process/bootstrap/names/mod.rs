//! Published names, by which a job finds another's port.
//!
//! A name is kept on its publisher's host, and by the launcher too if that has a [`NameService`].
//! The launcher's names come first, so jobs under two such launchers may each have the same.

mod host;
mod launcher;

pub(super) use launcher::NameService;

use super::Directory;
use crate::{Error, ErrorKind, Result};
use host::HostNames;
use launcher::LauncherNames;
use std::sync::{Mutex, MutexGuard, PoisonError};

/// The services that this process has published. Its threads take turns by holding it.
static OWN: Mutex<Vec<String>> = Mutex::new(Vec::new());

impl Directory {
    /// Makes `port` known as `service`, which may be any text that is not published yet.
    pub fn publish(&self, service: &str, port: &str) -> Result<()> {
        let refuse = refusal(ErrorKind::Service, "publish", service);
        super::check_port(port).map_err(|why| refuse(&why))?;
        let mut own = own_names();
        if !self.add_name(service, port).map_err(|error| refuse(&error))? {
            return Err(refuse(&"it is taken"));
        }
        own.push(service.into());
        Ok(())
    }

    /// The port that has been published as `service`. It does not wait for one.
    pub fn look_up(&self, service: &str) -> Result<String> {
        let refuse = refusal(ErrorKind::Name, "look up", service);
        let port = self.find_name(service).map_err(|error| refuse(&error))?;
        port.ok_or_else(|| refuse(&"it is not published"))
    }

    /// Undoes [`publish`](Self::publish).
    pub fn unpublish(&self, service: &str, port: &str) -> Result<()> {
        let refuse = refusal(ErrorKind::Service, "unpublish", service);
        let mut own = own_names();
        let index = own.iter().position(|own| own == service);
        match (self.find_name(service).map_err(|error| refuse(&error))?, index) {
            (None, _) => Err(refuse(&"it is not published")),
            (Some(published), _) if published != port => Err(refuse(&"it names another port")),
            (_, None) => Err(refuse(&"another process has published it")),
            (_, Some(index)) => {
                self.remove_name(service).map_err(|error| refuse(&error))?;
                own.swap_remove(index);
                Ok(())
            }
        }
    }

    /// Tells whether the name was free.
    fn add_name(&self, service: &str, port: &str) -> Result<bool> {
        // Holding the host's names makes the launcher's two steps one, within this host.
        let mut host = HostNames::open()?;
        match self.with_launchers(|mut names| names.publish(service, port))? {
            Some(false) => Ok(false),
            Some(true) => host.publish(service, port).map(|_| true).inspect_err(|_| {
                // Otherwise the name would stay taken, with no owner to unpublish it.
                let _ = self.with_launchers(|mut names| names.unpublish(service));
            }),
            None => host.publish(service, port),
        }
    }

    fn find_name(&self, service: &str) -> Result<Option<String>> {
        match self.with_launchers(|mut names| names.look_up(service))?.flatten() {
            None => HostNames::open()?.look_up(service),
            found => Ok(found),
        }
    }

    fn remove_name(&self, service: &str) -> Result<()> {
        self.with_launchers(|mut names| names.unpublish(service))?;
        HostNames::open().map(|mut host| host.unpublish(service))
    }

    /// Gives nothing if the launcher keeps no names.
    fn with_launchers<T>(&self, act: impl FnOnce(LauncherNames) -> Result<T>) -> Result<Option<T>> {
        self.call(|launcher| launcher.names().map(LauncherNames).map(act).transpose())
    }
}

fn own_names() -> MutexGuard<'static, Vec<String>> {
    OWN.lock().unwrap_or_else(PoisonError::into_inner)
}

fn refusal(kind: ErrorKind, verb: &str, service: &str) -> impl Fn(&dyn std::fmt::Display) -> Error {
    move |why| Error::new(kind, format_args!("cannot {verb} the service {service:?}: {why}"))
}
