//! The patterns that `SCAN` matches keys by: `*`, `?`, `[a-z]`, `[^a]` and `\`.

#[derive(Clone, PartialEq)]
enum Token {
    Byte(u8),
    /// Whether it is negated, and its ranges. `?` is the negation of none.
    Class(bool, Vec<(u8, u8)>),
    Star,
}

impl Token {
    fn byte(&self) -> Option<u8> {
        if let Self::Byte(byte) = self { Some(*byte) } else { None }
    }
}

#[derive(Clone)]
pub(super) struct Pattern {
    pub(super) text: String,
    tokens: Vec<Token>,
}

/// Reads what follows a `[`, as the server does.
fn class(rest: &mut &[u8]) -> Token {
    let (is_negated, mut ranges) = (rest.first() == Some(&b'^'), Vec::new());
    *rest = &rest[usize::from(is_negated)..];
    loop {
        let (range, used) = match **rest {
            [b'\\', byte, ..] => ((byte, byte), 2),
            [] | [b']', ..] => {
                *rest = rest.get(1..).unwrap_or_default();
                return Token::Class(is_negated, ranges);
            }
            [first, b'-', last, ..] => ((first.min(last), first.max(last)), 3),
            [byte, ..] => ((byte, byte), 1),
        };
        ranges.push(range);
        *rest = &rest[used..];
    }
}

impl Pattern {
    pub(super) fn new(text: &str) -> Self {
        let (mut rest, mut tokens) = (text.as_bytes(), Vec::new());
        while let Some(byte) = rest.split_off_first() {
            tokens.push(match byte {
                b'*' => Token::Star,
                b'?' => Token::Class(true, Vec::new()),
                b'[' => class(&mut rest),
                b'\\' => Token::Byte(*rest.split_off_first().unwrap_or(byte)),
                _ => Token::Byte(*byte),
            });
        }
        Self { text: text.to_owned(), tokens }
    }

    /// One that matches all that SQL's `LIKE` does. Its `_` is a letter, which may be several bytes.
    pub(super) fn of_like(like: &str) -> Self {
        let (mut text, mut letters) = (String::new(), like.chars());
        while let Some(letter) = letters.next() {
            match letter {
                '%' => text.push('*'),
                '_' => text.push_str("?*"),
                _ => text
                    .extend(['\\', if letter == '\\' { letters.next().unwrap_or(letter) } else { letter }]),
            }
        }
        Self::new(&text)
    }

    pub(super) fn matches(&self, key: &[u8]) -> bool {
        // Only the last star need ever take more.
        let (mut token, mut byte, mut star) = (0, 0, None);
        while byte < key.len() {
            let is_taken = match self.tokens.get(token) {
                Some(Token::Star) => {
                    (token, star) = (token + 1, Some((token + 1, byte)));
                    continue;
                }
                Some(Token::Byte(own)) => *own == key[byte],
                Some(Token::Class(is_negated, ranges)) => {
                    ranges.iter().any(|(first, last)| (*first..=*last).contains(&key[byte])) != *is_negated
                }
                None => false,
            };
            match (is_taken, &mut star) {
                (true, _) => (token, byte) = (token + 1, byte + 1),
                (false, Some((after, from))) => {
                    *from += 1;
                    (token, byte) = (*after, *from);
                }
                (false, None) => return false,
            }
        }
        self.tokens[token..].iter().all(|token| *token == Token::Star)
    }

    /// What every match starts with.
    pub(super) fn prefix(&self) -> Vec<u8> {
        self.tokens.iter().map_while(Token::byte).collect()
    }

    /// What stands around its stars, if it has no other wildcard.
    pub(super) fn pieces(&self) -> Option<Vec<Vec<u8>>> {
        self.tokens
            .split(|token| *token == Token::Star)
            .map(|piece| piece.iter().map(Token::byte).collect())
            .collect()
    }
}
