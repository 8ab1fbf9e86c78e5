//! One column of some rows, spelled for PostgreSQL and packed as a `text[]`.

use sqlx::{
    Encode, Postgres, Type,
    encode::IsNull,
    error::BoxDynError,
    postgres::{PgArgumentBuffer, PgTypeInfo},
};

const TEXT_OID: i32 = 25;

/// Packed as it is filled, since a string for each cell would take several times the memory.
#[derive(Default)]
pub struct Cells {
    count: usize,
    /// Each cell's length, or -1 for NULL, and then its text.
    packed: Vec<u8>,
}

impl Cells {
    pub fn push(&mut self, cell: Option<&str>) {
        // A longer cell makes an array that the driver refuses.
        let length = cell.map_or(-1, |text| i32::try_from(text.len()).unwrap_or(i32::MAX));
        self.packed.extend_from_slice(&length.to_be_bytes());
        self.packed.extend_from_slice(cell.unwrap_or_default().as_bytes());
        self.count += 1;
    }

    /// With the array's header.
    pub fn bytes(&self) -> usize {
        self.packed.len() + 24
    }
}

impl Type<Postgres> for Cells {
    fn type_info() -> PgTypeInfo {
        <Vec<String> as Type<Postgres>>::type_info()
    }
}

impl Encode<'_, Postgres> for Cells {
    fn encode_by_ref(&self, buffer: &mut PgArgumentBuffer) -> Result<IsNull, BoxDynError> {
        let (dimensions, flags, first_index) = (1, 0, 1);
        for field in [dimensions, flags, TEXT_OID, i32::try_from(self.count)?, first_index] {
            buffer.extend_from_slice(&field.to_be_bytes());
        }
        buffer.extend_from_slice(&self.packed);
        Ok(IsNull::No)
    }
}
