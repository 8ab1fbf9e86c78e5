//! One column of some rows, spelled for PostgreSQL and packed as a `text[]`.

use sqlx::{
    Arguments, Encode, Postgres, Type,
    encode::IsNull,
    error::BoxDynError,
    postgres::{PgArgumentBuffer, PgArguments, PgTypeInfo},
};

const TEXT_OID: i32 = 25;
const NULL: [u8; 4] = (-1_i32).to_be_bytes();

/// Packed as it is filled, since a string for each cell would take several times the memory.
#[derive(Default)]
pub struct Cells {
    /// Each cell's length, or -1 for NULL, and then its text.
    packed: Vec<u8>,
    starts: Vec<u32>,
}

impl Cells {
    pub fn push(&mut self, cell: Option<&str>) {
        // Past either limit the driver refuses the array.
        let length = cell.map_or(-1, |text| i32::try_from(text.len()).unwrap_or(i32::MAX));
        self.starts.push(u32::try_from(self.packed.len()).unwrap_or(u32::MAX));
        self.packed.extend_from_slice(&length.to_be_bytes());
        self.packed.extend_from_slice(cell.unwrap_or_default().as_bytes());
    }

    pub fn get(&self, line: usize) -> Option<&str> {
        let (length, text) = self.packed_cell(line).split_first_chunk()?;
        str::from_utf8(text).ok().filter(|_| *length != NULL)
    }

    pub fn bytes(&self) -> usize {
        self.packed.len() + 4 * self.starts.len()
    }

    fn packed_cell(&self, line: usize) -> &[u8] {
        let start = |line| self.starts.get(line).map_or(self.packed.len(), |&at: &u32| at as usize);
        self.packed.get(start(line)..start(line + 1)).unwrap_or_default()
    }
}

/// Some lines of a column, in order.
#[derive(Clone, Copy)]
pub struct Picked<'a>(pub &'a Cells, pub &'a [usize]);

/// One `text[]` for each.
pub fn arguments(columns: &[Picked]) -> sqlx::Result<PgArguments> {
    let mut arguments = PgArguments::default();
    let whole = columns.iter().filter(|column| column.is_whole());
    arguments.reserve(columns.len(), whole.map(|Picked(cells, _)| cells.packed.len() + 24).sum());
    columns.iter().try_for_each(|column| arguments.add(column)).map_err(sqlx::Error::Encode)?;
    Ok(arguments)
}

impl Picked<'_> {
    fn is_whole(&self) -> bool {
        self.1.len() == self.0.starts.len()
    }
}

impl Type<Postgres> for Picked<'_> {
    fn type_info() -> PgTypeInfo {
        <Vec<String> as Type<Postgres>>::type_info()
    }
}

impl Encode<'_, Postgres> for Picked<'_> {
    fn encode_by_ref(&self, buffer: &mut PgArgumentBuffer) -> Result<IsNull, BoxDynError> {
        let (&Self(cells, lines), dimensions, flags, first_index) = (self, 1, 0, 1);
        for field in [dimensions, flags, TEXT_OID, i32::try_from(lines.len())?, first_index] {
            buffer.extend_from_slice(&field.to_be_bytes());
        }
        if self.is_whole() {
            buffer.extend_from_slice(&cells.packed);
        } else {
            lines.iter().for_each(|&line| buffer.extend_from_slice(cells.packed_cell(line)));
        }
        Ok(IsNull::No)
    }
}
