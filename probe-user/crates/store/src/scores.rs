//! Scores that were handed in for recorded runs. Each goes with its pathway.

use rusqlite::params;

use crate::{Error, Query, Store};

pub struct Score {
    /// A pathway's, a step's or a response's.
    pub id: String,
    pub category: Option<String>,
    pub score: f64,
}

impl Store {
    /// Stores all of them, each in the place of an earlier one for its id, or else none.
    pub fn add_scores(&mut self, scores: &[Score]) -> Result<(), Error> {
        let batch = self.batch(0)?;
        for Score { id, category, score } in scores {
            let added = batch.transaction.change(
                "INSERT OR REPLACE INTO scores SELECT ?1, pathway, ?2, ?3 FROM (
                     SELECT id AS pathway FROM pathways WHERE id = ?1
                     UNION ALL SELECT pathway FROM steps WHERE id = ?1
                     UNION ALL SELECT pathway FROM steps WHERE body ->> '$.llm.response_id' = ?1
                         AND pathway IN (SELECT pathway FROM labels WHERE label = ?1)) LIMIT 1",
                params![id, category, score],
            )?;
            if added == 0 {
                return Err(Error::Refused(format!(
                    "no pathway, step or response has the id {id:?}, so no score was stored; \
                     a call is stored within two seconds of its end"
                )));
            }
        }
        batch.commit()
    }

    /// In the order in which they came. With `steps`, only those of the pathways of that many of the
    /// latest steps.
    pub fn scores(&self, steps: Option<u32>) -> Result<Vec<Score>, Error> {
        let query = "SELECT scores.id, category, score FROM scores JOIN pathways ON pathways.id = pathway
                     WHERE ?1 IS NULL OR root IN (
                         SELECT root FROM steps CROSS JOIN pathways ON pathways.id = pathway WHERE number > ?1)
                     ORDER BY scores.rowid";
        let after = steps.map(|steps| self.last_step().map(|last| last - i64::from(steps)));
        let rows = self.database.rows(query, [after.transpose()?])?;
        Ok(rows.into_iter().map(|(id, category, score)| Score { id, category, score }).collect())
    }
}
