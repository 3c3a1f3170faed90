//! MessagePack, read strictly. It is our own, since this is the loop that sees every byte.

pub const NIL: u8 = 0xc0;
pub const EMPTY_ARRAY: u8 = 0x90;

/// What has not been read.
pub struct Reader<'a>(pub &'a [u8]);

impl<'a> Reader<'a> {
    pub fn since(&self, earlier: &'a [u8]) -> &'a [u8] {
        &earlier[..earlier.len() - self.0.len()]
    }

    #[inline(always)]
    pub fn bytes<const N: usize>(&mut self) -> Option<[u8; N]> {
        let (taken, rest) = self.0.split_first_chunk()?;
        self.0 = rest;
        Some(*taken)
    }

    pub fn take(&mut self, count: usize) -> Option<&'a [u8]> {
        let (taken, rest) = self.0.split_at_checked(count)?;
        self.0 = rest;
        Some(taken)
    }

    fn length(&mut self, width: usize) -> Option<usize> {
        Some(self.take(width)?.iter().fold(0, |length, byte| (length << 8) | usize::from(*byte)))
    }

    #[inline(always)]
    pub fn natural(&mut self) -> Option<i64> {
        let [marker] = self.bytes()?;
        if marker < 0x80 {
            return Some(marker.into());
        }
        let number: i64 = match marker {
            0xcf | 0xd3 => i64::from_be_bytes(self.bytes()?),
            0xce => u32::from_be_bytes(self.bytes()?).into(),
            0xcd => u16::from_be_bytes(self.bytes()?).into(),
            0xcc => u8::from_be_bytes(self.bytes()?).into(),
            0xd2 => i32::from_be_bytes(self.bytes()?).into(),
            0xd1 => i16::from_be_bytes(self.bytes()?).into(),
            0xd0 => i8::from_be_bytes(self.bytes()?).into(),
            _ => return None,
        };
        (number >= 0).then_some(number)
    }

    #[inline(always)]
    pub fn array(&mut self) -> Option<usize> {
        match self.bytes()? {
            [marker @ 0x90..=0x9f] => Some(usize::from(marker & 0x0f)),
            [0xdc] => self.length(2),
            [0xdd] => self.length(4),
            _ => None,
        }
    }

    pub fn string(&mut self) -> Option<&'a [u8]> {
        let length = match self.bytes()? {
            [marker @ 0xa0..=0xbf] => usize::from(marker & 0x1f),
            [marker @ 0xd9..=0xdb] => self.length(1 << (marker - 0xd9))?,
            _ => return None,
        };
        self.take(length)
    }

    /// Passes over these very bytes.
    pub fn exactly(&mut self, bytes: &[u8]) -> Option<()> {
        self.0 = self.0.strip_prefix(bytes)?;
        Some(())
    }

    /// The bytes of so many values.
    pub fn raw(&mut self, values: usize) -> Option<&'a [u8]> {
        let start = self.0;
        self.skip(values)?;
        Some(self.since(start))
    }

    /// Passes over values of the types that frames have.
    pub fn skip(&mut self, mut values: usize) -> Option<()> {
        while values > 0 {
            values -= 1;
            match self.0.first()? {
                0x90..=0x9f | 0xdc | 0xdd => values = values.checked_add(self.array()?)?,
                0x80..=0x8f => values = values.checked_add(2 * usize::from(self.bytes::<1>()?[0] & 0x0f))?,
                0xa0..=0xbf | 0xd9..=0xdb => _ = self.string()?,
                &NIL | 0xc2 | 0xc3 => _ = self.take(1)?,
                _ => _ = self.natural()?,
            }
        }
        Some(())
    }
}

/// The fields of one array. Those that are left out at its end have their defaults.
pub struct Fields<'a> {
    pub reader: Reader<'a>,
    /// How many have not been read.
    pub left: usize,
}

impl<'a> Fields<'a> {
    #[inline(always)]
    pub fn begin(&mut self) -> Option<()> {
        self.left = self.reader.array()?;
        Some(())
    }

    #[inline(always)]
    pub fn next(&mut self) -> Option<&mut Reader<'a>> {
        self.left = self.left.checked_sub(1)?;
        Some(&mut self.reader)
    }

    #[inline(always)]
    pub fn natural(&mut self) -> Option<i64> {
        self.left = self.left.checked_sub(1)?;
        self.reader.natural()
    }

    #[inline(always)]
    pub fn naturals<const N: usize>(&mut self) -> Option<[i64; N]> {
        self.left = self.left.checked_sub(N)?;
        let mut numbers = [0; N];
        for number in &mut numbers {
            *number = self.reader.natural()?;
        }
        Some(numbers)
    }

    /// 0 if it is left out.
    #[inline(always)]
    pub fn count(&mut self) -> Option<i64> {
        if self.left == 0 { Some(0) } else { self.natural() }
    }

    #[inline(always)]
    pub fn flag(&mut self, default: bool) -> Option<bool> {
        if self.left == 0 {
            return Some(default);
        }
        self.left -= 1;
        match self.reader.bytes()? {
            [0xc2] => Some(false),
            [0xc3] => Some(true),
            _ => None,
        }
    }

    /// Takes the field if it is null or left out.
    #[inline(always)]
    pub fn is_null(&mut self) -> bool {
        match self.reader.0 {
            _ if self.left == 0 => true,
            [NIL, rest @ ..] => {
                (self.reader.0, self.left) = (rest, self.left - 1);
                true
            }
            _ => false,
        }
    }

    #[inline(always)]
    pub fn optional(&mut self, least: i64, most: i64) -> Option<Option<i64>> {
        if self.is_null() { Some(None) } else { self.natural().filter(|n| (least..=most).contains(n)).map(Some) }
    }
}
