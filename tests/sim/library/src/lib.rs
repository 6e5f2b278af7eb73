//! The simulator as a shared library that exports the driver's symbols, so that a test can run an
//! unmodified binary against it.
//!
//! With `MXCAST_SIM_FAULT` set to `RIGHT=>WRONG`, each module has that text replaced as it loads.

extern "C" fn on_load() {
    mxcast_sim::install();
    let fault = std::env::var("MXCAST_SIM_FAULT").unwrap_or_default().leak();
    if let Some((right, wrong)) = fault.split_once("=>") {
        mxcast_sim::plant_fault(right, wrong);
    }
}

#[used]
#[unsafe(link_section = ".init_array")]
static ON_LOAD: extern "C" fn() = on_load;
