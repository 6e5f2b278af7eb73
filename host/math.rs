//! Elementary functions, with the same bits on every device.
