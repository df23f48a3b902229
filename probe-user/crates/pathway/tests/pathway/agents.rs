//! Who took a step.

use pathprobe_model::A2a;
use pathprobe_pathway::{AgentRule, Agents};
use regex::Regex;

use crate::*;

fn step(instructions: &str, tools: &[&str]) -> Step {
    let tools = tools.iter().map(|&tool| tool.to_owned()).collect();
    let llm =
        Llm { input: Some(vec![Message::new("system", instructions)]), tools, ..Llm::default() };
    let process = Some(Process { service: "app.py".to_owned(), ..Process::default() });
    Step { llm: Some(llm), process, ..Step::default() }
}

fn agents() -> Agents {
    Agents::new(Vec::new(), true, Vec::new())
}

#[test]
fn agents_in_one_process_are_told_apart_and_keep_their_names() {
    let rule = AgentRule {
        name: "judge".to_owned(),
        instructions: Regex::new("verdict").ok(),
        model: None,
        tool: None,
        service: None,
    };
    let mut agents = Agents::new(vec![rule], true, Vec::new());
    let planner = agents.name(&step("You are a travel planner. Today is 2026-01-05.", &["a", "b"]));
    assert!(planner.starts_with("app.py/travel-planner-"), "{planner}");
    assert_eq!(
        planner,
        agents.name(&step("You are a travel planner. Today is 2027-11-30.", &["b", "a"]))
    );
    assert_ne!(
        planner,
        agents.name(&step("You are a travel planner. Today is 2026-01-05.", &["a"]))
    );
    assert_eq!(agents.name(&step("Give a verdict.", &[])), "judge");
    assert_eq!(agents.name(&step("", &[])), "app.py");
}

#[test]
fn a_date_a_user_or_pasted_text_makes_no_new_agent() {
    let (left, right) = ESSAY.split_at(190);
    let dates = ["Monday, 5 January 2026", "Friday, 30 May 2027"];
    for (template, values) in [
        ("You are a planner. Today is {}. Be brief.", dates),
        ("Today is {}. You are a planner.", dates),
        ("You are a planner. You are helping {} with a trip.", ["Alice", "Jean Paul O'Neil"]),
        ("You are {}'s assistant. Be brief.", ["Alice", "Bob"]),
        ("You are an assistant for {}. Be brief.", ["Alice Wu", "Bob"]),
        ("You are a planner. The user's name is {}. Be brief.", ["alice", "Bob Marley"]),
        ("You are a planner.\nUser: {}\nBe brief.", ["alice@example.com", "Bob"]),
        ("You are a planner. Use this context: {}", [left, right]),
        ("You are a planner.\n<documents>{}</documents>\nBe brief.", [left, "You must pay."]),
        ("You are a planner.\n\n## Retrieved passages\n{}", [left, "You must pay."]),
        ("Context:\n{}\n\nYou are a planner.", [left, right]),
        ("You are a planner.\n\n{}\n\nBe brief.", [left, right]),
    ] {
        let [one, other] =
            values.map(|value| agents().name(&step(&template.replace("{}", value), &[])));
        assert_eq!(one, other, "{template}");
    }
}

#[test]
fn agents_that_differ_in_a_word_stay_apart() {
    for (template, values) in [
        ("You are a {} reviewer.", ["style", "security"]),
        ("You are {}. Argue your side.", ["Alice", "Bob"]),
        ("You are agent {}.", ["A", "B"]),
        ("You are agent {}. Be brief.", ["1", "2"]),
        ("You are a translator. Translate to {}.", ["French", "German"]),
        ("You work for Acme. Follow its rules.\n\nYour job is {}.", ["billing", "repairs"]),
        ("You work for Acme. Follow its rules.\n\nReview the {}.", ["bill", "repair"]),
        ("Eres un agente.\n\nRevisa {}.", ["la factura", "el envío"]),
    ] {
        let [one, other] =
            values.map(|value| agents().name(&step(&template.replace("{}", value), &[])));
        assert_ne!(one, other, "{template}");
    }
}

#[test]
fn instructions_with_ever_more_forms_turn_out_to_be_one_agent() {
    let mut agents = agents();
    let form = |word: &str| step(&format!("You are a guide. Mind the {word}."), &[]);
    let words = ('a'..='t').map(|letter| format!("{letter}x"));
    let mut names: Vec<String> = words.map(|word| agents.name(&form(&word))).collect();
    for alias in agents.take_aliases() {
        names
            .iter_mut()
            .filter(|name| **name == alias.name)
            .for_each(|name| name.clone_from(&alias.agent));
    }
    names.dedup();
    assert_eq!(names.len(), 1);
    assert_eq!(Agents::new(Vec::new(), true, names.clone()).name(&form("gap")), names[0]);
}

#[test]
fn a_server_is_named_by_its_card_or_by_what_it_calls_itself() {
    let serving = || Step { side: Side::Server, llm: None, ..step("", &[]) };
    let card = Step {
        a2a: Some(A2a { agent_name: Some("Warehouse".to_owned()), ..A2a::default() }),
        ..serving()
    };
    let tool =
        Step { mcp: Some(Mcp { server: Some("files".to_owned()), ..Mcp::default() }), ..serving() };
    let mut agents = agents();
    assert_eq!(agents.name(&Step { side: Side::Client, ..card.clone() }), "app.py");
    assert_eq!([&card, &serving()].map(|step| agents.name(step)), ["Warehouse"; 2]);
    assert!(agents.name(&step("You are a clerk.", &[])).starts_with("Warehouse/clerk-"));
    assert_eq!([&tool, &serving()].map(|step| agents.name(step)), ["files", "app.py"]);
}
