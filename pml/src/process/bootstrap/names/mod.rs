//! Published names, by which a job finds another's port.

mod host;

use super::Directory;
use crate::{Error, ErrorKind, Result};
use host::HostNames;

/// A store of ports' names, each under the name of a service.
pub trait NameService {
    /// Adds a name, and tells whether it was free.
    fn publish(&mut self, service: &str, port: &str) -> Result<bool>;

    /// The port of a name, if it is published.
    fn look_up(&mut self, service: &str) -> Result<Option<String>>;

    /// Removes a name, and tells whether it was there for this process to remove.
    fn unpublish(&mut self, service: &str) -> Result<bool>;
}

impl Directory {
    /// Makes `port` known as `service`, which may be any text that is not published yet.
    pub fn publish(&self, service: &str, port: &str) -> Result<()> {
        let refuse = refusal(ErrorKind::Service, "publish", service);
        super::check_port(port).map_err(|why| refuse(&why))?;
        let is_new = self.with_names(|names| names.publish(service, port));
        is_new.map_err(|error| refuse(&error))?.then_some(()).ok_or_else(|| refuse(&"it is taken"))
    }

    /// The port that has been published as `service`. It does not wait for one.
    pub fn look_up(&self, service: &str) -> Result<String> {
        let refuse = refusal(ErrorKind::Name, "look up", service);
        let port = self.with_names(|names| names.look_up(service));
        port.map_err(|error| refuse(&error))?.ok_or_else(|| refuse(&"it is not published"))
    }

    /// Undoes [`publish`](Self::publish).
    pub fn unpublish(&self, service: &str, port: &str) -> Result<()> {
        let refuse = refusal(ErrorKind::Service, "unpublish", service);
        let fault = self.with_names(|names| {
            Ok(match names.look_up(service)? {
                None => Some("it is not published"),
                Some(published) if published != port => Some("it names another port"),
                Some(_) if names.unpublish(service)? => None,
                Some(_) => Some("another process has published it"),
            })
        });
        fault.map_err(|error| refuse(&error))?.map_or(Ok(()), |why| Err(refuse(&why)))
    }

    fn with_names<T>(&self, mut act: impl FnMut(&mut dyn NameService) -> Result<T>) -> Result<T> {
        let by_launcher = self.call(|launcher| launcher.names().map(|names| act(names)));
        by_launcher.unwrap_or_else(|| act(&mut HostNames::open()?))
    }
}

fn refusal(kind: ErrorKind, verb: &str, service: &str) -> impl Fn(&dyn std::fmt::Display) -> Error {
    move |why| Error::new(kind, format_args!("cannot {verb} the service {service:?}: {why}"))
}
