//! Scores that were handed in for recorded runs. Each goes with its pathway.

use std::collections::{HashMap, HashSet};

use rusqlite::params;

use crate::{Error, Query, Store};

/// The response ids of each pathway that has been looked at.
type Responses = HashMap<String, HashSet<String>>;

pub struct Score {
    /// A pathway's, a step's or a response's.
    pub id: String,
    pub category: Option<String>,
    pub score: f64,
}

impl Store {
    /// Stores all of them, each in the place of an earlier one for its id, or else none.
    pub fn add_scores(&mut self, scores: &[Score]) -> Result<(), Error> {
        // A recording does not wait while the ids are looked up.
        let mut responses = Responses::default();
        let pathways = scores.iter().map(|score| self.pathway_scored(&score.id, &mut responses));
        let pathways = pathways.collect::<Result<Vec<_>, _>>()?;
        let batch = self.batch(0)?;
        for (Score { id, category, score }, pathway) in scores.iter().zip(pathways) {
            let statement =
                "INSERT OR REPLACE INTO scores SELECT ?, id, ?, ? FROM pathways WHERE id = ?";
            batch.execute(statement, params![id, category, score, pathway])?;
        }
        // Scores are not in the chain, so there is nothing to sign.
        Ok(batch.transaction.commit()?)
    }

    fn pathway_scored(&self, id: &str, responses: &mut Responses) -> Result<String, Error> {
        let query = "SELECT id FROM pathways WHERE id = ?1 UNION ALL SELECT pathway FROM steps WHERE id = ?1";
        if let Some((pathway,)) = self.database.row(query, [id])? {
            return Ok(pathway);
        }
        for (pathway,) in
            self.database.rows::<(String,)>("SELECT pathway FROM labels WHERE label = ?", [id])?
        {
            if !responses.contains_key(&pathway) {
                let query = "SELECT coalesce(body ->> '$.llm.response_id', '') FROM steps WHERE pathway = ?";
                let ids = self.database.rows::<(String,)>(query, [&pathway])?;
                responses.insert(pathway.clone(), ids.into_iter().map(|(id,)| id).collect());
            }
            if responses[&pathway].contains(id) {
                return Ok(pathway);
            }
        }
        Err(Error::Refused(format!(
            "no pathway, step or response has the id {id:?}, so no score was stored; \
             a call is stored within two seconds of its end"
        )))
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
