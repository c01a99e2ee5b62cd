//! Published names.

use super::*;
use std::{fs, os::unix::fs::PermissionsExt};
use weft_pml::ErrorKind;
use weft_tests::{Flag, scratch_dir};

pub(super) const PLACE: &str = "_WEFT_NAMES_DIR";

/// Rank 0 publishes, and rank 1 looks up.
pub(super) fn publish_and_look_up(directory: &Directory) {
    let long = "n".repeat(300);
    let services = ["plain", "Plain", "", "../a b=c\n\\é", &long];
    let port = |index| format!("{PORT}{index}");
    let [published, seen, removed] = ["published", "seen", "removed"].map(Flag::new);
    if directory.rank() == 0 {
        assert_eq!(directory.look_up("plain").unwrap_err().kind(), ErrorKind::Name);
        for (index, service) in services.iter().enumerate() {
            directory.publish(service, &port(index)).unwrap();
        }
        assert_eq!(directory.look_up("plain").unwrap(), port(0));
        published.raise();
        seen.wait();
        assert_eq!(directory.unpublish("plain", "other").unwrap_err().kind(), ErrorKind::Service);
        for (index, service) in services.iter().enumerate() {
            directory.unpublish(service, &port(index)).unwrap();
        }
        assert_eq!(directory.unpublish("plain", &port(0)).unwrap_err().kind(), ErrorKind::Service);
        removed.raise();
    } else {
        published.wait();
        assert_eq!(directory.publish("plain", "other").unwrap_err().kind(), ErrorKind::Service);
        assert_eq!(directory.publish("new", "a b").unwrap_err().kind(), ErrorKind::Service);
        for (index, service) in services.iter().enumerate() {
            assert_eq!(directory.look_up(service).unwrap(), port(index));
        }
        seen.raise();
        removed.wait();
        assert_eq!(directory.look_up("plain").unwrap_err().kind(), ErrorKind::Name);
    }
}

#[test]
fn any_text_names_a_service_until_it_is_unpublished() {
    let scratch = scratch_dir();
    run(&under_weft(2).env(PLACE, scratch.path()), 2, publish_and_look_up);
}

#[test]
fn a_name_reaches_other_jobs_and_dies_with_its_publisher() {
    let scratch = scratch_dir();
    run(&alone().env(PLACE, scratch.path()), 1, |directory| {
        let [published, seen] = ["published", "seen"].map(Flag::new);
        if directory.parent_port().is_some() {
            directory.publish("service", PORT).unwrap();
            published.raise();
            seen.wait();
            let _ = rustix::process::kill_process(
                rustix::process::getpid(),
                rustix::process::Signal::KILL,
            );
        }
        let spawned = directory.spawn(&[itself()], PORT).unwrap();
        published.wait();
        assert_eq!(directory.look_up("service").unwrap(), PORT);
        let refusal = directory.unpublish("service", PORT).unwrap_err().to_string();
        assert!(refusal.contains("another process"), "{refusal}");
        seen.raise();
        assert!(ending_of(spawned).contains("SIGKILL"));
        assert_eq!(directory.look_up("service").unwrap_err().kind(), ErrorKind::Name);
        assert_eq!(fs::read_dir(folder()).unwrap().count(), 0);
        directory.publish("service", "mine").unwrap();
    });
}

#[test]
fn names_are_kept_only_in_a_folder_of_the_users_alone() {
    let scratch = scratch_dir();
    run(&under_weft(1).env(PLACE, scratch.path()), 1, |directory| {
        directory.publish("first", PORT).unwrap();
        assert_eq!(fs::metadata(folder()).unwrap().permissions().mode() & 0o777, 0o700);
        fs::set_permissions(folder(), fs::Permissions::from_mode(0o755)).unwrap();
        let refusal = directory.publish("second", PORT).unwrap_err().to_string();
        assert!(refusal.contains("not this user's alone") && !refusal.contains(PORT), "{refusal}");
    });
}

fn folder() -> String {
    format!("{}/weft-names-{}", env::var(PLACE).unwrap(), rustix::process::geteuid().as_raw())
}
