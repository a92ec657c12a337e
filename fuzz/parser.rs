#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| labq_fuzz::check_chosen(input));
