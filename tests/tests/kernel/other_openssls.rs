//! OpenSSL versions whose functions and structures differ from the system's.

use anyhow::Result;
use pathprobe_testbed::{Sandbox, tools};

use crate::runtimes::check_each_function;

fn check(version: &str, file: &str, calls: usize) -> Result<()> {
    let sandbox = Sandbox::enter()?;
    let library = tools().join(format!("openssl-{version}/lib/{file}"));
    sandbox.make_private(&library)?;
    check_each_function(&sandbox, &library.to_string_lossy(), calls)
}

#[test]
#[ignore = "needs root and micromamba"]
fn openssl_1_1() -> Result<()> {
    check("1.1", "libssl.so.1.1", 4)
}

#[test]
#[ignore = "needs root and micromamba"]
fn openssl_3_5_with_write_ex2() -> Result<()> {
    check("3.5", "libssl.so.3", 6)
}
