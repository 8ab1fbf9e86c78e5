//! Sending a large value in pieces, into a setting that lasts for the transaction.
//!
//! As a bind, the driver would hold three copies of it at once.

use sqlx::PgConnection;

/// Text up to this size is an ordinary bind.
const LEAST_BYTES: usize = 1 << 20;

/// One value, to be read with `current_setting`.
pub struct Staging {
    setting: String,
    sent_bytes: usize,
    unsent: String,
}

impl Staging {
    pub fn new(setting: String) -> Self {
        Self { setting, sent_bytes: 0, unsent: String::new() }
    }

    /// The server copies what it has for each piece, so the pieces grow with that.
    fn room(&self) -> usize {
        LEAST_BYTES.max(self.sent_bytes / 16) - self.unsent.len()
    }

    pub async fn write(&mut self, conn: &mut PgConnection, mut text: &str) -> sqlx::Result<()> {
        while text.len() > self.room() {
            let (piece, rest) = text.split_at(text.floor_char_boundary(self.room()));
            self.unsent.push_str(piece);
            self.send(conn).await?;
            text = rest;
        }
        self.unsent.push_str(text);
        Ok(())
    }

    /// Sends what is written so far.
    pub async fn send(&mut self, conn: &mut PgConnection) -> sqlx::Result<()> {
        let sql = "select set_config($1, case when $2 then current_setting($1) else '' end || $3, true) is null";
        let query =
            sqlx::query(sql).bind(&self.setting).bind(self.sent_bytes > 0).bind(&self.unsent);
        query.persistent(false).execute(conn).await?;
        self.sent_bytes += self.unsent.len();
        self.unsent.clear();
        Ok(())
    }

    /// What to bind, and whether that is the setting's name and not the value itself.
    pub(super) async fn finish(mut self, conn: &mut PgConnection) -> sqlx::Result<(String, bool)> {
        if self.sent_bytes == 0 {
            return Ok((self.unsent, false));
        }
        self.send(conn).await?;
        Ok((self.setting, true))
    }
}
