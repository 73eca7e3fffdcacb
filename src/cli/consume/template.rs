//! The value of `--format`, in the manner of kcat's and rpk's.

#[derive(Clone, Debug, PartialEq)]
pub struct Template(pub Vec<Piece>);

#[derive(Clone, Debug, PartialEq)]
pub enum Piece {
    Text(char),
    Topic,
    Partition,
    Offset,
    Key,
    Value,
    Headers,
    Time,
    Milliseconds,
    Id,
}

impl Template {
    /// A line break is added unless it has one.
    pub fn parse(text: &str) -> Result<Self, String> {
        let (mut characters, mut pieces) = (text.chars(), Vec::new());
        while let Some(first) = characters.next() {
            let second = matches!(first, '%' | '\\').then(|| characters.next().unwrap_or(' '));
            pieces.push(match (first, second) {
                (_, None) | ('%', Some('%')) | ('\\', Some('\\')) => Piece::Text(first),
                ('\\', Some('n')) => Piece::Text('\n'),
                ('\\', Some('t')) => Piece::Text('\t'),
                ('\\', Some('0')) => Piece::Text('\0'),
                ('%', Some('t')) => Piece::Topic,
                ('%', Some('p')) => Piece::Partition,
                ('%', Some('o')) => Piece::Offset,
                ('%', Some('k')) => Piece::Key,
                ('%', Some('v' | 's')) => Piece::Value,
                ('%', Some('h')) => Piece::Headers,
                ('%', Some('d')) => Piece::Time,
                ('%', Some('T')) => Piece::Milliseconds,
                ('%', Some('i')) => Piece::Id,
                (_, Some(second)) => return Err(format!("{first}{second} means nothing; there are %t %p %o %k %v %h %d %T %i %%, and \\n \\t \\0 \\\\")),
            });
        }
        if pieces.iter().all(|it| matches!(it, Piece::Text(_))) {
            return Err("it has no field, such as %v; for JSON, give --json".into());
        } else if !pieces.iter().any(|it| matches!(it, Piece::Text('\n' | '\0'))) {
            pieces.push(Piece::Text('\n'));
        }
        Ok(Self(pieces))
    }
}
