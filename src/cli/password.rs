//! Gets a password from a file, a variable or the keyboard. No error quotes any of it.

use std::fs::File;
use std::io::{self, IsTerminal, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStringExt;
use std::path::Path;

use nix::sys::signal::{Signal, raise};
use nix::sys::termios::{LocalFlags, SetArg, SpecialCharacterIndices, tcgetattr, tcsetattr};

use super::text::printable;
use crate::base::text_file;
use crate::client::Password;

/// From `file`, or else from `variable`. `None` if neither is given.
pub fn given(file: Option<&Path>, variable: &str) -> Result<Option<Password>, String> {
    let Some(path) = file else {
        let value = std::env::var_os(variable).filter(|value| !value.is_empty());
        return Ok(value.map(|value| Password::new(value.into_vec())));
    };
    match text_file::read_password(path) {
        Ok(password) => Ok(Some(Password::new(password.into()))),
        Err(error) => Err(format!("cannot read a password from {path:?}: {error}")),
    }
}

/// Asks without echo. `None` if nobody is there to answer.
pub fn ask(question: &str) -> Result<Option<Password>, String> {
    let terminal = match (io::stdin().is_terminal(), io::stderr().is_terminal()) {
        (_, false) => return Ok(None),
        (true, true) => io::stdin().as_fd().try_clone_to_owned().map(File::from),
        // Standard input has the messages.
        (false, true) => File::open("/dev/tty"),
    };
    let Ok(terminal) = terminal else { return Ok(None) };
    match read_unseen(&terminal, question) {
        Ok(line) if line.is_empty() => Err("no password was typed".into()),
        Ok(line) => Ok(Some(Password::new(line))),
        Err(error) => Err(format!("cannot read a password from the terminal: {error}")),
    }
}

fn read_unseen(mut terminal: &File, question: &str) -> io::Result<Vec<u8>> {
    let usual = tcgetattr(terminal)?;
    let interrupt = usual.control_chars[SpecialCharacterIndices::VINTR as usize];
    // Ctrl-C only ends the line, so that the echo is back on before the process ends.
    let mut quiet = usual.clone();
    quiet.local_flags.remove(LocalFlags::ECHO | LocalFlags::ECHONL | LocalFlags::ISIG);
    quiet.local_flags.insert(LocalFlags::ICANON);
    quiet.control_chars[SpecialCharacterIndices::VEOL as usize] = interrupt;
    tcsetattr(terminal, SetArg::TCSANOW, &quiet)?;

    let _ = write!(io::stderr(), "{}: ", printable(question.as_bytes()));
    let mut line = vec![0; 4096];
    let read = terminal.read(&mut line);
    tcsetattr(terminal, SetArg::TCSANOW, &usual)?;
    let _ = writeln!(io::stderr());

    line.truncate(read?);
    if line.pop_if(|last| [b'\n', interrupt].contains(last)) == Some(interrupt) {
        raise(Signal::SIGINT)?;
        return Err(io::ErrorKind::Interrupted.into());
    }
    Ok(line)
}
