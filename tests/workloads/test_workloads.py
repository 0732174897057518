"""Synthetic prompts, and the user's own files."""

import base64
import io
import json
import random
from itertools import islice
from statistics import fmean, pstdev

import pytest
from PIL import Image

from enginelab import InputError
from enginelab.study.schema import Study
from enginelab.workloads import images
from enginelab.workloads.input_file import read_prompts
from enginelab.workloads.prompts import Prompts
from enginelab.workloads.sources import Sources
from enginelab.workloads.workload import Workload

TEXTS = ["What is this?", 'Say "é", then; stop']
JSONL = "".join(json.dumps({"text": text}, ensure_ascii=False) + "\n" for text in TEXTS)


def requests(number, tokenizer=None, **keys):
    study = Study.parse({"model": "m", "arms": {"a": {"url": "localhost:1"}}} | keys)
    return list(
        islice(Workload(study, 7, tokenizer, Sources.read(study)).requests(study.points[0], 0), number)
    )


def opened(url):
    return Image.open(io.BytesIO(base64.b64decode(url.partition(",")[2])))


@pytest.fixture
def read(tmp_path):
    def from_bytes(data, name="input.jsonl"):
        (tmp_path / name).write_bytes(data if isinstance(data, bytes) else data.encode())
        return read_prompts(tmp_path / name).rows

    return from_bytes


def test_prompts_have_the_asked_length_and_differ_from_the_first_token(tokenizer):
    prompts, rng, firsts = Prompts(tokenizer, 1), random.Random(1), set()
    for number in range(400):
        tokens = rng.choice([1, 2, 5, 31, 32, 100, 2000])
        ids = tokenizer.ids(prompts.request(number, tokens, 1).prompt)
        assert len(ids) == tokens
        firsts.add(ids[0])
    assert len(firsts) == 400


def test_the_seed_decides_the_prompts(tokenizer):
    one, again, other = (Prompts(tokenizer, seed).request(5, 50, 1).prompt for seed in (1, 1, 2))
    assert one == again != other


def test_lengths_have_their_mean_and_deviation(tokenizer):
    made = requests(
        600, tokenizer, input_tokens=200, input_tokens_stddev=30, output_tokens=50, output_tokens_stddev=5
    )
    inputs, outputs = [tokenizer.count(each.prompt) for each in made], [each.max_tokens for each in made]
    assert (fmean(inputs), pstdev(inputs), fmean(outputs), pstdev(outputs)) == pytest.approx(
        (200, 30, 50, 5), rel=0.1
    )


def test_synthetic_images_have_their_size_and_never_repeat():
    urls = [
        url
        for each in requests(5, images={"count": 2, "width": 64, "height": 48, "format": "jpeg"})
        for url in each.images
    ]
    assert len(set(urls)) == 10
    assert {(opened(url).size, opened(url).format) for url in urls} == {((64, 48), "JPEG")}


@pytest.mark.parametrize(
    ("data", "name"),
    [
        (JSONL.encode("utf-8-sig"), "a.jsonl"),
        (JSONL.encode("utf-16"), "a.jsonl"),
        (JSONL.encode("utf-16-le"), "a.jsonl"),
        (JSONL.replace("\n", "\r\n\r\n"), "a.jsonl"),
        ("// input.jsonl\n" + JSONL, "a.jsonl"),
        *((JSONL.replace('"text"', f'"{key}"'), "a.jsonl") for key in ("Prompt", "TEXT_INPUT")),
        (json.dumps([{"text": text} for text in TEXTS], indent=2), "a.json"),
        (json.dumps([{"Messages": [{"role": "user", "content": text}]} for text in TEXTS]), "a.json"),
        (
            json.dumps(
                [
                    {"conversations": [{"from": "human", "value": text}, {"from": "gpt", "value": "a"}]}
                    for text in TEXTS
                ]
            ),
            "a.json",
        ),
        ('id,Prompt\r\n1,What is this?\r\n,\r\n2,"Say ""é"", then; stop"\r\n', "a.csv"),
        ('id, text\n1, What is this?\n2, "Say ""é"", then; stop"\n', "a.csv"),
        ('sep=;\nid;text\n1;What is this?\n2;"Say ""é"", then; stop"\n', "a.csv"),
    ],
)
def test_every_way_to_save_the_prompts_reads_alike(read, data, name):
    assert [prompt.text for prompt in read(data, name)] == TEXTS


def test_images_are_found_beside_the_file_and_typed_by_content(read, tmp_path):
    (tmp_path / "pictures").mkdir()
    Image.new("RGB", (8, 8)).save(tmp_path / "pictures" / "photo.png", "JPEG")
    part = {"type": "image_url", "image_url": {"url": "pictures/photo.png"}}
    rows = [
        {"text": "a", "image": "pictures\\photo.png"},
        {"messages": [{"role": "user", "content": [part]}]},
    ]
    plain, chat = read(json.dumps(rows))
    assert plain.images[0].startswith("data:image/jpeg;")
    assert chat.messages[0]["content"][0]["image_url"]["url"] == plain.images[0]


@pytest.mark.parametrize(
    ("data", "name", "message"),
    [
        (
            JSONL + '{"text": "a", "image": "gone.png"}',
            "a.jsonl",
            "a.jsonl, line 3: there is no image gone.png",
        ),
        ('{"text": "a"}\n{"text": "b"\n{"text": "c"}', "a.jsonl", "line 2: not valid JSON"),
        ('{"text": "a", "image": "a.jsonl"}', "a.jsonl", "not a whole image"),
        ('{"question": "a"}', "a.jsonl", "line 1: expected `text`"),
        ('{"text": "a", "prompt": "b"}', "a.jsonl", "differ"),
        ('{"text": "a", "max_tokens": NaN}', "a.jsonl", "whole number"),
        ("text;max_tokens\na;3.000\n", "a.csv", "whole number"),
        ('{"text": ""}', "a.jsonl", "empty"),
        ('{"text": "\\ud83d"}', "a.jsonl", "surrogate"),
        ("text\nHello, world\n", "a.csv", "line 2: 2 fields"),
        ("text\né".encode("cp1252"), "a.csv", "line 2: this is not UTF-8"),
        ("", "a.jsonl", "no rows"),
        ("[" * 100_000, "a.json", "not valid JSON"),
    ],
)
def test_a_bad_file_is_refused_with_its_line(read, data, name, message):
    with pytest.raises(InputError, match=message):
        read(data, name)


def test_an_image_past_the_limits_is_refused(tmp_path):
    Image.new("1", (9000, 9000)).save(tmp_path / "wide.png")
    with (tmp_path / "heavy.png").open("wb") as file:
        file.truncate(images.MAX_IMAGE_BYTES + 1)
    for name in ("wide.png", "heavy.png"):
        with pytest.raises(InputError, match="over the limit"):
            images.from_file(tmp_path / name)


def test_a_recorded_reply_gives_the_output_length_and_is_not_sent(tmp_path):
    turns = [{"role": "user", "content": "hi"}, {"role": "assistant", "content": "one two three"}]
    (file := tmp_path / "a.jsonl").write_text(json.dumps({"messages": turns}))
    (request,) = requests(1, input_file=str(file))
    assert (request.max_tokens, request.messages) == (3, (turns[0],))
    with pytest.raises(InputError, match="line 1: input plus output"):
        requests(1, input_file=str(file), context=4)
