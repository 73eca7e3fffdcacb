#![no_main]

keelmq_fuzz::target!(PEER);
