//! The simulator as a shared library that exports the driver's symbols, so that a test can run an
//! unmodified binary against it.

extern "C" fn on_load() {
    mxcast_sim::install();
}

#[used]
#[unsafe(link_section = ".init_array")]
static ON_LOAD: extern "C" fn() = on_load;
