#![no_main]

keelmq_fuzz::target!(STATE_FILES);
