"""An analyst and a critic take turns, five in all, on each of five tasks.

Usage: agents.py BASE_URL
"""

import sys

import openai

ANALYST = "You are an analyst. Analyse the question, and give your reasons in a few sentences."
CRITIC = "You are a critic. Weigh what you are given, say what is missing, and improve on it."
TASKS = [
    "Why do small teams often ship software faster than large ones?",
    "What should a city consider before it closes its centre to cars?",
    "How does remote work change the way that junior staff learn?",
    "What are the risks for a shop that relies on a single supplier?",
    "Should a hospital replace its paper records all at once, or ward by ward?",
]

client = openai.OpenAI(base_url=sys.argv[1], api_key="none")
for task in TASKS:
    prompt = task
    for instructions in [ANALYST, CRITIC, ANALYST, CRITIC, ANALYST]:
        completion = client.chat.completions.create(
            model="SmolLM2-135M-Instruct",
            messages=[
                {"role": "system", "content": instructions},
                {"role": "user", "content": prompt},
            ],
            temperature=0.7,
            max_tokens=60,
        )
        prompt = f"{task}\n\nYour colleague wrote:\n{completion.choices[0].message.content}"
