#![no_main]

keelmq_fuzz::target!(REQUEST);
