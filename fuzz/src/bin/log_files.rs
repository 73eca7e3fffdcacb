#![no_main]

keelmq_fuzz::target!(LOG_FILES);
