//! Follows a function's arguments through its code, along every path.
//!
//! A value is known only while it is an argument or the stack pointer, plus offsets and at most two
//! loads. Any instruction that is not understood makes what it writes unknown.

use std::collections::{BTreeMap, HashMap};

use iced_x86::{
    Decoder, DecoderOptions, FlowControl, Instruction, InstructionInfoFactory, Mnemonic, OpAccess,
    OpKind, Register,
};

use super::elf::Function;

/// The System V argument registers.
pub const ARGUMENTS: [Register; 6] =
    [Register::RDI, Register::RSI, Register::RDX, Register::RCX, Register::R8, Register::R9];
const MAX_LOADS: usize = 2;
/// An instruction reached in more states than this is in a loop, or after too many branches.
const MAX_VISITS: usize = 16;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Value {
    pub root: Root,
    /// The offset of each load, in order, starting from the root.
    pub loads: Vec<i64>,
    pub plus: i64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Root {
    Argument(usize),
    /// The stack pointer at entry.
    Stack,
}

#[derive(Default)]
pub struct Trace {
    /// Calls, and jumps out of the function.
    pub calls: Vec<Call>,
    /// Each store of a known value at a known address, as address and value.
    pub stores: Vec<(Value, Value)>,
    /// The known values that are returned.
    pub results: Vec<Value>,
    pub branch_targets: Vec<u64>,
    /// Whether some path was not followed to its end.
    pub partial: bool,
}

pub struct Call {
    /// `None` for an indirect call.
    pub target: Option<u64>,
    pub arguments: [Option<Value>; 6],
}

#[derive(Clone, Default, PartialEq)]
struct State {
    registers: BTreeMap<Register, Value>,
    /// By offset from the stack pointer at entry.
    stack: BTreeMap<i64, Value>,
}

impl Value {
    pub fn argument(index: usize) -> Value {
        Value { root: Root::Argument(index), loads: Vec::new(), plus: 0 }
    }

    /// The address that this was loaded from, if it is exactly a loaded value.
    pub fn source(&self) -> Option<Value> {
        let (&plus, loads) = self.loads.split_last().filter(|_| self.plus == 0)?;
        Some(Value { root: self.root, loads: loads.to_vec(), plus })
    }

    pub fn stack_offset(&self) -> Option<i64> {
        (self.root == Root::Stack && self.loads.is_empty()).then_some(self.plus)
    }

    fn add(mut self, amount: i64) -> Value {
        self.plus = self.plus.wrapping_add(amount);
        self
    }
}

pub fn decode(function: &Function, address: u64) -> Option<Instruction> {
    let code = function.code.get(address.checked_sub(function.address)? as usize..)?;
    let instruction = Decoder::with_ip(64, code, address, DecoderOptions::NONE).decode();
    (!instruction.is_invalid()).then_some(instruction)
}

/// Every instruction of a function, if they are all valid and the last ends where it does.
pub fn instructions(function: &Function) -> Option<Vec<Instruction>> {
    let decoder = Decoder::with_ip(64, &function.code, function.address, DecoderOptions::NONE);
    decoder.into_iter().map(|next| (!next.is_invalid()).then_some(next)).collect()
}

/// The registers that an instruction may write, each as its full 64-bit name.
pub fn written(instruction: &Instruction) -> Vec<Register> {
    let mut factory = InstructionInfoFactory::new();
    let used = factory.info(instruction).used_registers().iter();
    let reads = [OpAccess::None, OpAccess::Read, OpAccess::CondRead, OpAccess::NoMemAccess];
    used.filter(|used| !reads.contains(&used.access()))
        .map(|used| used.register().full_register())
        .collect()
}

pub fn trace(function: &Function) -> Trace {
    let mut entry = State::default();
    entry.registers.extend(
        ARGUMENTS.into_iter().enumerate().map(|(index, name)| (name, Value::argument(index))),
    );
    entry.registers.insert(Register::RSP, Value { root: Root::Stack, loads: Vec::new(), plus: 0 });
    let inside = function.address..function.address + function.code.len() as u64;

    let mut trace = Trace::default();
    let mut visited: HashMap<u64, Vec<State>> = HashMap::new();
    let mut pending = vec![(function.address, entry)];
    while let Some((address, mut state)) = pending.pop() {
        let seen = visited.entry(address).or_default();
        // Code runs off the end only after a call that does not return.
        if seen.contains(&state) || !inside.contains(&address) {
            continue;
        }
        let Some(instruction) = decode(function, address).filter(|_| seen.len() < MAX_VISITS)
        else {
            trace.partial = true;
            continue;
        };
        seen.push(state.clone());
        let (flow, target) = (instruction.flow_control(), instruction.near_branch_target());
        match flow {
            FlowControl::Next => state.execute(&instruction, &mut trace),
            FlowControl::Call | FlowControl::IndirectCall => {
                trace.calls.push(state.call((flow == FlowControl::Call).then_some(target)));
                let scratch = [Register::RAX, Register::R10, Register::R11];
                state
                    .registers
                    .retain(|name, _| !ARGUMENTS.contains(name) && !scratch.contains(name));
            }
            FlowControl::ConditionalBranch | FlowControl::UnconditionalBranch
                if inside.contains(&target) =>
            {
                trace.branch_targets.push(target);
                pending.push((target, state.clone()));
            }
            FlowControl::ConditionalBranch | FlowControl::UnconditionalBranch => {
                trace.calls.push(state.call(Some(target)));
            }
            FlowControl::IndirectBranch => trace.calls.push(state.call(None)),
            FlowControl::Return => trace.results.extend(state.get(Register::RAX)),
            _ => continue,
        }
        let ends =
            [FlowControl::UnconditionalBranch, FlowControl::IndirectBranch, FlowControl::Return];
        if !ends.contains(&flow) {
            pending.push((instruction.next_ip(), state));
        }
    }
    trace
}

impl State {
    fn get(&self, register: Register) -> Option<Value> {
        self.registers.get(&register.full_register()).cloned()
    }

    fn call(&self, target: Option<u64>) -> Call {
        Call { target, arguments: ARGUMENTS.map(|register| self.get(register)) }
    }

    fn address(&self, instruction: &Instruction) -> Option<Value> {
        let is_simple = instruction.memory_index() == Register::None
            && instruction.segment_prefix() == Register::None
            && instruction.memory_base().is_gpr64();
        let base = self.get(instruction.memory_base()).filter(|_| is_simple)?;
        Some(base.add(instruction.memory_displacement64() as i64))
    }

    fn load(&self, mut address: Value) -> Option<Value> {
        if let Some(offset) = address.stack_offset() {
            return self.stack.get(&offset).cloned();
        }
        address.loads.push(std::mem::take(&mut address.plus));
        (address.loads.len() <= MAX_LOADS).then_some(address)
    }

    fn store(&mut self, address: Option<Value>, value: Option<Value>, trace: &mut Trace) {
        let Some(address) = address else { return };
        match (address.stack_offset(), value) {
            (Some(offset), Some(value)) => _ = self.stack.insert(offset, value),
            (Some(offset), None) => _ = self.stack.remove(&offset),
            (None, Some(value)) => trace.stores.push((address, value)),
            (None, None) => {}
        }
    }

    /// A register operand. Part of a register is known only if it holds something loaded.
    fn register(&self, register: Register) -> Option<Value> {
        self.get(register).filter(|value| register.is_gpr64() || value.source().is_some())
    }

    fn execute(&mut self, instruction: &Instruction, trace: &mut Trace) {
        use {Mnemonic::*, OpKind::Memory};
        let (first, second) = (instruction.op0_register(), instruction.op1_register());
        let stack = self.get(Register::RSP);
        let constant = || instruction.try_immediate(1).ok().map(|amount| amount as i64);
        let mut results: Vec<(Register, Option<Value>)> = Vec::new();
        match (instruction.mnemonic(), instruction.op0_kind(), instruction.op1_kind()) {
            (Mov, Memory, _) => self.store(self.address(instruction), self.register(second), trace),
            (Mov | Movzx, _, Memory) => {
                results.push((
                    first,
                    self.address(instruction).and_then(|address| self.load(address)),
                ));
            }
            (Mov, ..) => results.push((first, self.register(second))),
            (Lea, ..) if first.is_gpr64() => results.push((first, self.address(instruction))),
            (Add | Sub, ..) if first.is_gpr64() => {
                let sign = if instruction.mnemonic() == Add { 1 } else { -1 };
                let amount = constant().map(|amount| amount.wrapping_mul(sign));
                results.push((
                    first,
                    self.get(first).zip(amount).map(|(value, amount)| value.add(amount)),
                ));
            }
            (Push, ..) => {
                let top = stack.map(|stack| stack.add(-8));
                self.store(top.clone(), self.register(first), trace);
                results.push((Register::RSP, top));
            }
            (Pop, ..) => {
                results.push((first, stack.clone().and_then(|top| self.load(top))));
                results.push((Register::RSP, stack.map(|stack| stack.add(8))));
            }
            (Cmp | Test, ..) => {}
            (_, Memory, _) => self.store(self.address(instruction), None, trace),
            _ => {}
        }
        for register in written(instruction) {
            self.registers.remove(&register);
        }
        for (register, value) in results {
            if let Some(value) = value.filter(|_| register.is_gpr()) {
                self.registers.insert(register.full_register(), value);
            }
        }
    }
}
