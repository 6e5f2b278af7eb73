//! Hides `mxcast-driver`'s symbols, which would otherwise shadow the real driver's in a process that
//! loads its extensions globally.

fn main() {
    if std::env::var("CARGO_CFG_TARGET_OS").is_ok_and(|os| os == "linux") {
        println!("cargo::rustc-cdylib-link-arg=-Wl,--exclude-libs,ALL");
    }
}
