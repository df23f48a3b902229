//! BERT's encoder (Devlin et al., 2019), for inference on the CPU.

use std::{f32::consts::FRAC_1_SQRT_2, ops::Range};

use ndarray::{Array1, Array2, Zip, s};
use safetensors::{Dtype, SafeTensors};
use serde::Deserialize;

use crate::{Error, WINDOW};

#[derive(Deserialize)]
struct Config {
    model_type: String,
    hidden_act: String,
    hidden_size: usize,
    intermediate_size: usize,
    num_attention_heads: usize,
    num_hidden_layers: usize,
    max_position_embeddings: usize,
    type_vocab_size: usize,
    vocab_size: usize,
    layer_norm_eps: f32,
}

pub struct Bert {
    words: Array2<f32>,
    /// With the vector of the first token type added.
    positions: Array2<f32>,
    norm: Norm,
    layers: Vec<Layer>,
}

struct Layer {
    heads: usize,
    query: Linear,
    key: Linear,
    value: Linear,
    attended: Linear,
    attended_norm: Norm,
    widen: Linear,
    narrow: Linear,
    norm: Norm,
}

struct Linear {
    weight: Array2<f32>,
    bias: Array1<f32>,
}

struct Norm {
    scale: Array1<f32>,
    bias: Array1<f32>,
    epsilon: f32,
}

struct Weights<'a> {
    tensors: SafeTensors<'a>,
    config: &'a Config,
}

impl Bert {
    pub fn new(config: &[u8], weights: &[u8]) -> Result<Bert, Error> {
        let config: Config =
            serde_json::from_slice(config).map_err(|error| Error::Config(error.to_string()))?;
        let Config { model_type, hidden_act, hidden_size: width, .. } = &config;
        if model_type != "bert" || hidden_act != "gelu" {
            return Err(Error::Config(format!("it is {model_type} with {hidden_act}")));
        }
        if width.checked_rem(config.num_attention_heads) != Some(0)
            || config.type_vocab_size == 0
            || config.max_position_embeddings < WINDOW
        {
            return Err(Error::Config("its sizes do not fit".to_owned()));
        }
        let tensors =
            SafeTensors::deserialize(weights).map_err(|error| Error::Weights(error.to_string()))?;
        let weights = Weights { tensors, config: &config };
        let table = |name: &str, rows| {
            weights.matrix(&format!("embeddings.{name}_embeddings"), rows, *width)
        };
        let types = table("token_type", config.type_vocab_size)?;
        Ok(Bert {
            words: table("word", config.vocab_size)?,
            positions: table("position", config.max_position_embeddings)? + types.row(0),
            norm: weights.norm("embeddings")?,
            layers: (0..config.num_hidden_layers)
                .map(|it| weights.layer(it))
                .collect::<Result<_, _>>()?,
        })
    }

    pub fn width(&self) -> usize {
        self.words.ncols()
    }

    pub fn vocabulary(&self) -> usize {
        self.words.nrows()
    }

    /// A row for each token of all the sequences, and each sequence's rows.
    pub fn encode(&self, sequences: &[&[u32]]) -> (Array2<f32>, Vec<Range<usize>>) {
        let place = |end: &mut usize, tokens: &&[u32]| {
            *end += tokens.len();
            Some(*end - tokens.len()..*end)
        };
        let rows: Vec<Range<usize>> = sequences.iter().scan(0, place).collect();
        let mut states = Array2::zeros((rows.last().map_or(0, |rows| rows.end), self.width()));
        let tokens = sequences.iter().flat_map(|tokens| tokens.iter().enumerate());
        for (mut state, (position, &token)) in states.rows_mut().into_iter().zip(tokens) {
            state.assign(&(&self.words.row(token as usize) + &self.positions.row(position)));
        }
        let states = self.norm.apply(states);
        (self.layers.iter().fold(states, |states, layer| layer.apply(states, &rows)), rows)
    }
}

impl Layer {
    fn apply(&self, states: Array2<f32>, sequences: &[Range<usize>]) -> Array2<f32> {
        let mixed = self.attend(&states, sequences);
        let states = self.attended_norm.apply(self.attended.apply(&mixed) + states);
        let gelu = |x: f32| 0.5 * x * (1.0 + libm::erff(x * FRAC_1_SQRT_2));
        let wide = self.widen.apply(&states).mapv_into(gelu);
        self.norm.apply(self.narrow.apply(&wide) + states)
    }

    /// A token attends only to its own sequence, so nothing is padded or masked.
    fn attend(&self, states: &Array2<f32>, sequences: &[Range<usize>]) -> Array2<f32> {
        let [query, key, value] = [&self.query, &self.key, &self.value].map(|it| it.apply(states));
        let size = states.ncols() / self.heads;
        let scale = (size as f32).sqrt().recip();
        let mut mixed = Array2::zeros(states.raw_dim());
        for rows in sequences {
            for head in 0..self.heads {
                let part = s![rows.clone(), head * size..(head + 1) * size];
                let mut shares = query.slice(part).dot(&key.slice(part).t());
                for mut row in shares.rows_mut() {
                    let top = row.fold(f32::MIN, |top, &score| top.max(score));
                    row.mapv_inplace(|score| ((score - top) * scale).exp());
                    row /= row.sum();
                }
                mixed.slice_mut(part).assign(&shares.dot(&value.slice(part)));
            }
        }
        mixed
    }
}

impl Linear {
    fn apply(&self, input: &Array2<f32>) -> Array2<f32> {
        input.dot(&self.weight.t()) + &self.bias
    }
}

impl Norm {
    fn apply(&self, mut states: Array2<f32>) -> Array2<f32> {
        for mut row in states.rows_mut() {
            let width = row.len() as f32;
            row -= row.sum() / width;
            let spread = (row.dot(&row) / width + self.epsilon).sqrt();
            Zip::from(row).and(&self.scale).and(&self.bias).for_each(|x, scale, bias| {
                *x = *x / spread * scale + bias;
            });
        }
        states
    }
}

impl Weights<'_> {
    fn layer(&self, number: usize) -> Result<Layer, Error> {
        let (width, wide) = (self.config.hidden_size, self.config.intermediate_size);
        let name = |part: &str| format!("encoder.layer.{number}.{part}");
        let linear = |part: &str, rows, columns| {
            let bias = self.numbers(&format!("{}.bias", name(part)), &[rows])?.into();
            Ok(Linear { weight: self.matrix(&name(part), rows, columns)?, bias })
        };
        Ok(Layer {
            heads: self.config.num_attention_heads,
            query: linear("attention.self.query", width, width)?,
            key: linear("attention.self.key", width, width)?,
            value: linear("attention.self.value", width, width)?,
            attended: linear("attention.output.dense", width, width)?,
            attended_norm: self.norm(&name("attention.output"))?,
            widen: linear("intermediate.dense", wide, width)?,
            narrow: linear("output.dense", width, wide)?,
            norm: self.norm(&name("output"))?,
        })
    }

    fn norm(&self, owner: &str) -> Result<Norm, Error> {
        let read =
            |part| self.numbers(&format!("{owner}.LayerNorm.{part}"), &[self.config.hidden_size]);
        let epsilon = self.config.layer_norm_eps;
        Ok(Norm { scale: read("weight")?.into(), bias: read("bias")?.into(), epsilon })
    }

    fn matrix(&self, name: &str, rows: usize, columns: usize) -> Result<Array2<f32>, Error> {
        let numbers = self.numbers(&format!("{name}.weight"), &[rows, columns])?;
        Array2::from_shape_vec((rows, columns), numbers)
            .map_err(|it| Error::Weights(it.to_string()))
    }

    fn numbers(&self, name: &str, shape: &[usize]) -> Result<Vec<f32>, Error> {
        match self.tensors.tensor(name) {
            Ok(tensor) if tensor.dtype() == Dtype::F32 && tensor.shape() == shape => {
                Ok(tensor.data().as_chunks().0.iter().copied().map(f32::from_le_bytes).collect())
            }
            _ => Err(Error::Weights(format!("it has no {name} of {shape:?} 32-bit floats"))),
        }
    }
}
