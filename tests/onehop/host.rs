//! Preparing a host: `onehop doctor`, and the script in `tuning/`.

use std::fs;
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

use crate::harness::{onehop, run};

#[test]
fn doctor_names_why_io_uring_is_refused_and_fails_only_if_the_server_would() {
    let home = TempDir::new().unwrap();
    let doctor =
        |flag| run(onehop(home.path()).env("MONOIO_FORCE_LEGACY_DRIVER", "1").args(["doctor", flag]));
    let report: Value = serde_json::from_str(&doctor("--json").unwrap()).unwrap();
    assert_eq!(report["items"][0]["level"], "warn");
    assert_eq!(report["items"][0]["remedy"], "MONOIO_FORCE_LEGACY_DRIVER is set; unset it");
    assert_eq!(doctor("--driver=io_uring").unwrap_err(), "error: these checks failed: driver");
    assert_eq!(fs::read_dir(home.path()).unwrap().count(), 0);
}

#[test]
fn tune_shows_then_applies_then_undoes_and_never_lowers_a_limit() {
    let root = TempDir::new().unwrap();
    // Each file, its value at first, and its value once tuned.
    let files = [
        ("proc/sys/net/core/somaxconn", "4096", "65535"),
        ("proc/sys/fs/nr_open", "2000000", "2000000"),
        ("proc/irq/40/smp_affinity_list", "0-33", "1"),
        ("proc/irq/41/smp_affinity_list", "0-33", "33"),
        ("proc/irq/default_smp_affinity", "3,ffffffff", "00000001"),
        ("sys/class/net/eth0/device/msi_irqs/40", "msix", "msix"),
        ("sys/class/net/eth0/device/msi_irqs/41", "msix", "msix"),
        ("sys/class/net/eth0/queues/rx-0/rps_cpus", "0,00000000", "00000002,00000002"),
        ("sys/class/net/eth0/queues/tx-0/xps_cpus", "0,00000002", "0,00000002"),
        ("sys/devices/system/cpu/cpu0/cpufreq/scaling_governor", "powersave", "powersave"),
        ("sys/devices/system/cpu/cpu1/cpufreq/scaling_governor", "powersave", "performance"),
        ("sys/devices/system/cpu/cpu33/online", "1", "1"),
        ("run/other", "", ""),
    ];
    for (path, value, _) in files {
        fs::create_dir_all(root.path().join(path).parent().unwrap()).unwrap();
        fs::write(root.path().join(path), value).unwrap();
    }
    let values =
        || files.map(|(path, ..)| fs::read_to_string(root.path().join(path)).unwrap().trim().to_owned());
    let tune = |words: &str| {
        let mut command = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/tuning/tune"));
        run(command.env("TUNE_ROOT", root.path()).args(words.split(' ')))
    };
    let flags = "--cores 1,33 --background-cores=0 --interface eth0";

    assert!(tune(flags).unwrap().contains("/proc/sys/net/core/somaxconn: 4096 -> 65535"));
    assert_eq!(tune("--cores 1-2 --apply").unwrap_err(), "tune: this host has no core 2");
    assert_eq!(values(), files.map(|file| file.1));
    tune(&format!("{flags} --apply")).unwrap();
    assert_eq!(values(), files.map(|file| file.2));
    assert_eq!(tune(&format!("{flags} --apply")).unwrap(), "There is nothing to change.");
    tune("--undo").unwrap();
    assert_eq!(values(), files.map(|file| file.1));
}
