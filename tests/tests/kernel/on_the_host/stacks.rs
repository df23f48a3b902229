//! TLS libraries, wherever they are found and however they were built.

use anyhow::Result;
use pathprobe_testbed::{Sandbox, script, tools, workload};
use serde_json::json;

use crate::{
    check_calls, feature, go::check_build, library, pick, runtimes::check_each_function, text,
};

fn check_go(compiler: &str) -> Result<()> {
    let sandbox = Sandbox::enter()?;
    let _servers = sandbox.gateway()?;
    let plain = check_build(&sandbox, &format!("{compiler}-plain"))?;
    for build in ["stripped", "pie", "cgo"] {
        assert_eq!(check_build(&sandbox, &format!("{compiler}-{build}"))?, plain, "{build}");
    }
    Ok(())
}

#[test]
#[ignore = "needs root"]
fn go_gives_the_same_capture_however_it_was_built() -> Result<()> {
    check_go("debian")
}

#[test]
#[ignore = "needs root and micromamba"]
fn the_latest_go_from_conda() -> Result<()> {
    check_go("conda")
}

fn check_library(path: &std::path::Path, calls: usize) -> Result<()> {
    let sandbox = Sandbox::enter()?;
    sandbox.make_private(path)?;
    check_each_function(&sandbox, &path.to_string_lossy(), calls)
}

#[test]
#[ignore = "needs root and micromamba"]
fn openssl_1_1_from_conda() -> Result<()> {
    check_library(&tools().join("openssl-1.1/lib/libssl.so.1.1"), 4)
}

#[test]
#[ignore = "needs root and micromamba"]
fn openssl_3_5_from_conda_with_write_ex2() -> Result<()> {
    check_library(&tools().join("python-3.13/lib/libssl.so.3"), 6)
}

#[test]
#[ignore = "needs root"]
fn boringssl_with_symbols() -> Result<()> {
    check_library("/usr/lib/x86_64-linux-gnu/android/libssl.so.0".as_ref(), 2)
}

#[test]
#[ignore = "needs root and micromamba"]
fn an_environment_from_conda() -> Result<()> {
    let (sandbox, environment) = (Sandbox::enter()?, tools().join("python-3.13"));
    sandbox.make_private(&environment.join("lib/libssl.so.3"))?;
    let _server = sandbox.model_server()?;
    let line = [environment.join("bin/python"), workload("calls.py"), "every_form".into()];
    let recording = sandbox.record(&[], &line.map(|word| word.display().to_string()))?;
    check_calls(&recording, 8);
    assert_eq!(library(&recording, "python-3.13/lib/libssl")["problem"], json!(null));
    Ok(())
}

#[test]
#[ignore = "needs root"]
fn a_library_bundled_in_a_wheel() -> Result<()> {
    let sandbox = Sandbox::enter()?.with_package("pycurl.libs/libssl*")?;
    let _server = sandbox.model_server()?;
    let recording = sandbox.record(&[], &script("calls.py bundled_curl"))?;
    check_calls(&recording, 1);
    assert_eq!(library(&recording, "pycurl.libs")["problem"], json!(null));
    Ok(())
}

#[test]
#[ignore = "needs root"]
fn openssl_linked_into_a_python_binary() -> Result<()> {
    let sandbox = Sandbox::enter()?;
    let _server = sandbox.model_server()?;
    // Beside it is an empty libssl, so the `ssl` module can find its functions nowhere else.
    sandbox.sh(
        r#"echo 'int Py_BytesMain(int, char **); int main(int c, char **v) { return Py_BytesMain(c, v); }' > main.c
           echo 'OPENSSL_3.0.0 { global: *; };' > versions
           cc -shared -o libssl.so.3 -Wl,--version-script=versions -x c /dev/null
           cc -no-pie -rdynamic -o python main.c -l:libpython3.11.a -Wl,--whole-archive -l:libssl.a \
              -l:libcrypto.a -Wl,--no-whole-archive -lm -lz -lexpat"#,
    )?;
    let calls = workload("calls.py").display().to_string();
    let recording = sandbox.record(
        &[],
        &["env", "LD_LIBRARY_PATH=.", "PYTHONHOME=/usr", "./python", &calls, "every_form"],
    )?;
    check_calls(&recording, 8);
    assert_eq!(recording.status["libraries"].as_array().unwrap().len(), 1);
    assert_eq!(library(&recording, "/python")["stack"], "openssl");
    Ok(())
}

#[test]
#[ignore = "needs root"]
fn what_gnutls_queues_is_seen_once_with_either_kind_of_return_probe() -> Result<()> {
    let sandbox = Sandbox::enter()?;
    let _server = sandbox.model_server()?;
    sandbox.sh(&format!("cc -o corked '{}' -lgnutls", workload("corked.c").display()))?;
    for returns in ["auto", "sites"] {
        std::fs::write(sandbox.path("returns.toml"), format!("returns = '{returns}'"))?;
        let recording = sandbox.record(&["--config", "returns.toml"], &["./corked"])?;
        let [step] = recording.steps()[..] else { panic!("{returns}: {:?}", recording.steps()) };
        assert_eq!(pick(step, "/http/path /http/status /complete"), json!(["/corked", 200, true]));
    }
    Ok(())
}

#[test]
#[ignore = "needs root"]
fn an_exception_unwinds_through_a_probed_function() -> Result<()> {
    let sandbox = Sandbox::enter()?;
    let _server = sandbox.model_server()?;
    let source = workload("throwing.cpp");
    sandbox.sh(&format!(
        "for kind in -pie -shared; do c++ -fPIC $kind -o throwing$kind '{}' -lssl -lcrypto; done",
        source.display()
    ))?;
    // The plug-in is loaded after its host's libssl has been given a uretprobe.
    let [python, ..] = &script("calls.py")[..] else { unreachable!() };
    let host = "import ssl, ctypes; ctypes.CDLL('./throwing-shared').main()";
    for line in [&["./throwing-pie"][..], &[python, "-c", host]] {
        let recording = sandbox.record(&[], line)?;
        assert_eq!(recording.output.stdout, "caught from the callback\n");
        let [step] = recording.steps()[..] else { panic!("{:?}", recording.steps()) };
        assert_eq!(pick(step, "/http/path /http/status /complete"), json!(["/page", 200, true]));
        assert!(text(&feature(&recording.status, "tls")["detail"]).contains("throwing-"));
    }
    Ok(())
}
