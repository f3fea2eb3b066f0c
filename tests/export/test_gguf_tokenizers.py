"""llama.cpp gives traind's token ids for texts and chats, and stops where traind does."""

import json
import unicodedata

import pytest
from exporting import (
    BYTE_LEVEL,
    ROOT,
    SMOLLM,
    added_token,
    export,
    gguf,
    need_hub,
    our_answers,
    quickly,
    random_llama,
    refusal,
    serve,
    write_json,
)

TEXTS = [
    "The river rose, and the bridge held.",
    "two  spaces,\ttabs\r\n\r\nand   a trailing run   ",
    "   leading spaces\n\n\n" + " " * 37 + "and a long run",
    "It's 1234567 o'clock; THEY'LL say ٣ and ½, or 3.14159e-10.",
    "naïve café cafe\u0301 日本語 Привет 🙂👍🏽 a\u00a0b \u180e c\u2028d",
    "a<|endoftext|>b <|end <|end|><|endoftext|> c",
    'def f(x):\n\treturn {"a/b": x[0]}  # camelCase, HTTPServer\n',
    "the" * 40,
]
CHAT = [
    {"role": "system", "content": "Be brief."},
    {"role": "user", "content": "The river rose?"},
    {"role": "assistant", "content": "It held, café 🙂."},
    {"role": "user", "content": "And\n  then 1234?"},
]

CONTRACTIONS = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
SPACES = r"|\s*[\r\n]+|\s+(?!\S)|\s+"
LEAD, UPPER, LOWER = (
    r"[^\r\n\p{L}\p{N}]?",
    r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]",
    r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]",
)
WORDS = [f"{LEAD}{UPPER}*{LOWER}+", f"{LEAD}{UPPER}+{LOWER}*"]
QWEN2 = CONTRACTIONS + "|" + LEAD + r"\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*" + SPACES
QWEN35 = QWEN2.replace(r"?\p{L}+", r"?[\p{L}\p{M}]+").replace(r"\s\p{L}", r"\s\p{L}\p{M}")
TEKKEN = "|".join(WORDS) + r"|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*" + SPACES
GPT4O = "".join(f"{word}{CONTRACTIONS}?|" for word in WORDS)
GPT4O += r"\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*" + SPACES


def splitting(pattern):
    def edit(file):
        file["pre_tokenizer"]["pretokenizers"][0]["pattern"]["Regex"] = pattern

    return edit


def like_gemma(file):
    """Gemma lists runs of spaces and of line ends as added tokens."""
    vocabulary = file["model"]["vocab"]
    for token in ["▁▁", "▁▁▁", "\n\n"]:
        id = vocabulary.setdefault(token, len(vocabulary))
        file["added_tokens"].append(added_token(token, id, special=False))
    file["model"]["merges"] += [["▁", "▁"], ["▁▁", "▁"]]


def like_llama2(file):
    file["added_tokens"][3]["normalized"] = False


def like_phi3(file):
    like_llama2(file)
    file["added_tokens"][2]["rstrip"] = True
    for id, token in enumerate(["<|user|>", "<|assistant|>", "<|system|>", "<|end|>"], 556):
        file["added_tokens"].append(added_token(token, id, rstrip=True))


def template(start, turn, prompt):
    """`turn` may use ROLE and TEXT."""
    turn = turn.replace("ROLE", "{{ m.role }}").replace("TEXT", "{{ m.content }}")
    loop = "{% for m in messages %}" + turn + "{% endfor %}"
    return start + loop + "{% if add_generation_prompt %}" + prompt + "{% endif %}"


CHATML = template("", "<|im_start|>ROLE\nTEXT<|im_end|>\n", "<|im_start|>assistant\n")
TAGGED = template("{{ bos_token }}", "[ROLE] TEXT{{ eos_token }}", "[assistant]")
PHI3 = template("", "<|ROLE|>\nTEXT<|end|>\n", "<|assistant|>\n")


def model_with(name, folder, edit=None, chat_template=None, **keys):
    file = json.loads((ROOT / f"worker/tokenizer/testdata/{name}.json").read_text())
    if edit:
        edit(file)
    # As in many published models, there are more rows than tokens.
    random_llama(folder, vocab_size=576, **keys)
    write_json(folder / "tokenizer.json", file)
    config = {"bos_token": "<s>", "eos_token": "</s>"} if "<s>" in file["model"]["vocab"] else {}
    write_json(folder / "tokenizer_config.json", config | {"chat_template": chat_template})
    return folder


def our_ids(model, folder, rows, *flags):
    answers = our_answers(model, folder, rows, "--max-tokens", "1", *flags)
    return [answer["prompt_ids"] for answer in answers]


# Each case has a recorded tokenizer, the change that makes it like a published one, and a template.
CASES = {
    "llama3": ("llama3", None, CHATML),
    "qwen2": ("qwen", splitting(QWEN2), CHATML),
    "gemma": ("gemma", like_gemma, TAGGED),
    "phi3": ("llama2", like_phi3, PHI3),
    "mistral": ("mistral", None, TAGGED),
    "gpt2": ("gpt2", None, None),
    "neox": ("neox", None, None),
    "smollm2": ("smollm2", None, CHATML),
    "phi4": ("phi4", None, None),
    "phi4-mini": ("phi4", splitting(GPT4O), None),
    "qwen3.5": ("qwen", splitting(QWEN35), None),
    "tekken": ("llama3", splitting(TEKKEN), None),
    "llama2": ("llama2", like_llama2, TAGGED),
    "mistral-base": ("mistral", None, None),
}


@pytest.mark.parametrize("case", quickly(CASES, 5))
def test_llama_cpp_gives_our_ids(case, tmp_path):
    name, edit, chat_template = CASES[case]
    model = model_with(name, tmp_path / "model", edit, chat_template)
    # llama.cpp changes its tokenizer for a model of this name.
    notices = export(model, tmp_path / "my-phi3.gguf")
    # Each notice says how a text must be given to llama.cpp, or which texts differ.
    texts = TEXTS
    if "also adds a space" in notices:
        texts = [text for text in texts if text[0] != " " and "<|" not in text]
    ours = our_ids(model, tmp_path, [{"prompt": text} for text in texts], "--raw")
    if "NFC" in notices:
        texts = [unicodedata.normalize("NFC", text) for text in texts]
    if "with a space" in notices:
        texts = [" " + text.removeprefix(" ") for text in texts]
    if "does not start with '<s>'" in notices:
        texts = ["<s>" + text for text in texts]
    assert bool(notices.replace("Notice: the model has no chat", "").count("Notice")) == (
        case not in ("gpt2", "smollm2", "llama3", "phi4", "gemma", "llama2")
    )
    with serve(tmp_path / "my-phi3.gguf") as server:
        assert [server.ids(text) for text in texts] == ours
        if chat_template:
            assert [server.chat_ids(CHAT)] == our_ids(model, tmp_path, [{"messages": CHAT}])


def setting(key, value):
    return lambda file: file.update({key: value})


def without_last_merge(file):
    file["model"]["merges"].pop()


def stripping(file):
    file["added_tokens"][3]["rstrip"] = True


REPLACING = {"type": "Replace", "pattern": {"String": "a"}, "content": "b"}
REFUSED = [
    ("the tokenizer's pre-tokenizer", "prefix_space", None),
    ("the tokenizer's pre-tokenizer", "removing", None),
    (
        "the tokenizer's pre-tokenizer",
        "gpt2",
        setting("pre_tokenizer", BYTE_LEVEL | {"use_regex": False}),
    ),
    ("the tokenizer's pre-tokenizer with ignore_merges", "llama3", splitting(QWEN2)),
    ("the tokenizer's normalizer", "gpt2", setting("normalizer", REPLACING)),
    ("the tokenizer's byte_fallback", "metaspace", None),
    ("the tokenizer's merges", "gemma", without_last_merge),
    ("the option rstrip of the token '<|im_end|>'", "smollm2", stripping),
]
REFUSED = quickly(REFUSED, 1)


@pytest.mark.parametrize(("what", "name", "edit"), REFUSED, ids=[row[1] for row in REFUSED])
def test_a_tokenizer_that_llama_cpp_lacks_is_refused_by_name(what, name, edit, tmp_path):
    model = model_with(name, tmp_path / "model", edit, CHATML)
    assert f"cannot export to GGUF: {what}: " in refusal(model, tmp_path / "out.gguf")


def test_llama_cpp_stops_at_each_stop_token_whatever_its_name(tmp_path):
    def add_stops(file):
        file["added_tokens"] += [added_token(f"<stop{i}>", 400 + i) for i in range(4)]

    chat_template = template("", "ROLE: TEXT<stop0>", "assistant:")
    model = model_with("gpt2", tmp_path / "model", add_stops, chat_template, eos_token_id=401)
    write_json(model / "generation_config.json", {"eos_token_id": [401, 402], "top_k": 7})
    export(model, tmp_path / "out.gguf")
    assert gguf().GGUFReader(tmp_path / "out.gguf").fields["general.sampling.top_k"].contents() == 7
    with serve(tmp_path / "out.gguf") as server:
        reasons = [
            server.answer(CHAT, max_tokens=3, logit_bias=[[id, 1000]])[1] for id in range(400, 404)
        ]
    assert reasons == ["stop", "stop", "stop", "length"]
    write_json(model / "generation_config.json", {"eos_token_id": [401, 402, 403]})
    assert "would not stop at '<stop3>'" in refusal(model, tmp_path / "more.gguf")


def test_smollm2_has_our_ids_and_ends_its_turn(tmp_path):
    need_hub()
    export(SMOLLM, tmp_path / "smol.gguf", "--quantize", "q8_0")
    question = [{"role": "user", "content": "What is the capital of France?"}]
    with serve(tmp_path / "smol.gguf") as server:
        text, reason = server.answer(question, max_tokens=200)
        assert text.startswith("The capital of France is Paris.") and reason == "stop"
        chats = [question, *([{"role": "user", "content": text}] for text in TEXTS)]
        ours = our_ids(SMOLLM, tmp_path, [{"messages": chat} for chat in chats])
        assert [server.chat_ids(chat) for chat in chats] == ours
