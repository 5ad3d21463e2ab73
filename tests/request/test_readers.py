"""Paths, timelines and manifests, as tables."""

import csv
import json
from contextlib import suppress
from dataclasses import asdict

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mdm_diffusers import Clip, Segment, read_manifest, read_path, read_timeline
from mdm_diffusers.request.clips import takes_of
from mdm_diffusers.request.readers import parse_path

CLIPS = [Clip("007", "walks, slowly", {"old": 1, "drunk": 0.5}, 2**60 + 1, 1.5, True, 1.2), Clip("NA", "é", variants=2)]
MANIFESTS = {
    "a.csv": "name,prompt,style,seed,length,loop,speed,variants\n"
    f'007,"walks, slowly",old + drunk:0.5,{2**60 + 1},1.5,yes,1.2,\nNA,é,,,,,,2\n',
    "b.CSV": "\ufeffHero;;\r\n\r\nPrompt;Name;Styles;Seed;Seconds;Loop;Speed;Variants;Notes\r\n"
    f"walks, slowly;007;old, drunk: 0,5;{2**60 + 1};1,5;TRUE;1,2;;\r\n;;;\r\né;NA;;N/A;;FALSE;;2,0;redo\r\n",
    "c.json": json.dumps({"clips": [asdict(clip) for clip in CLIPS]}),
    "d.toml": f'[[clip]]\nname="007"\nprompt="walks, slowly"\nstyle=["old", "drunk:0.5"]\nseed={2**60 + 1}\n'
    'length=1.5\nloop=true\nspeed=1.2\n[[clip]]\nname="NA"\nprompt="é"\nvariants=2\n',
}
numbers = st.floats(-1e5, 1e5)
cells = st.recursive(
    st.none() | st.booleans() | st.floats() | st.integers() | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["old", ""]), inner),
    max_leaves=3,
)


def write(path, text):
    path.parent.mkdir(exist_ok=True, parents=True)
    path.write_bytes(text.encode())
    return path


@pytest.mark.parametrize("name", MANIFESTS)
def test_every_format_gives_the_same_clips(tmp_path, name):
    assert read_manifest(write(tmp_path / name, MANIFESTS[name])) == CLIPS


def test_a_timeline_has_styles_for_each_row_and_finds_them_beside_itself(tmp_path):
    for folder in "mine", "styles/other":
        write(tmp_path / folder / "pytorch_lora_weights.safetensors", "")
    table = "text,duration,style\nwalks,2,mine:0.5 + styles\\other\nsits,0.5,\nruns,1,user/repo + loaded"
    assert read_timeline(write(tmp_path / "t.csv", table), ["loaded"]) == [
        Segment("walks", 40, {str(tmp_path / "mine"): 0.5, str(tmp_path / "styles/other"): 1}),
        Segment("sits", 10),
        Segment("runs", 20, {"user/repo": 1, "loaded": 1}),
    ]
    with pytest.raises(FileNotFoundError, match=r"t\.csv, line 2: There is no style at .*gone"):
        read_timeline(write(tmp_path / "t.csv", "prompt,seconds,style\nwalks,2,styles/gone"))


def test_a_manifest_of_only_loaded_styles_tells_nothing_of_the_disk(tmp_path):
    write(tmp_path / "here/pytorch_lora_weights.safetensors", "")

    def read(style):
        return read_manifest(write(tmp_path / "m.csv", f"name,prompt,style\na,b,{style}"), ["odd"], only_loaded=True)

    assert read("odd:0.5")[0].style == {"odd": 0.5}
    for style in ("here", "gone", "./here", "./gone", "chicken", "chiken", "user/repo"):
        with pytest.raises(ValueError, match=rf"line 2: in the column style: there is no style named '{style}'\.$"):
            read(style)


@given(st.lists(st.tuples(numbers, numbers, st.booleans(), st.none() | numbers), min_size=1), st.sampled_from(",;\t"))
def test_any_path_is_read_back_from_every_form(tmp_path_factory, rows, delimiter):
    folder = tmp_path_factory.getbasetemp()
    path = [(x, z, index / 2 if is_timed else None, facing) for index, (x, z, is_timed, facing) in enumerate(rows)]
    with (folder / "p.csv").open("w", newline="") as file:
        csv.writer(file, delimiter=delimiter).writerows([("x", "z", "time", "facing"), *path])
    assert read_path(folder / "p.csv") == read_path(write(folder / "p.json", json.dumps(path))) == path
    assert parse_path(";".join(",".join("n/a" if cell is None else str(cell) for cell in row) for row in path)) == path


def test_an_inline_path_may_leave_things_out():
    assert parse_path("0, 0  -1,3,,90") == [(0, 0), (-1, 3, None, 90)]


@pytest.mark.parametrize("points", ["", "1", "0,0 1", "0,a", ",1", "0,0,1,2,3", "0,inf", "0,0,-1"])
def test_a_bad_inline_path_is_refused(points):
    with pytest.raises(ValueError, match="is not a waypoint"):
        parse_path(points)


@given(st.dictionaries(st.sampled_from(list(asdict(CLIPS[0]))), cells))
def test_any_row_is_read_or_refused_by_name(tmp_path_factory, row):
    path = write(tmp_path_factory.getbasetemp() / "m.json", json.dumps([{"name": "a", "prompt": "b"} | row]))
    with suppress(FileNotFoundError):
        try:
            assert isinstance(read_manifest(path)[0].name, str)
        except ValueError as error:
            assert "m.json, row 1" in str(error)


@pytest.mark.parametrize(
    ("read", "name", "text", "message"),
    [
        (read_manifest, "a.csv", "name,prompt,sped\na,b,1", "line 2: the column 'sped' is unknown"),
        (read_manifest, "a.csv", "name,prompt\na,b\nA,c", "line 3: Two clips are named 'A'"),
        (read_manifest, "a.csv", "name,prompt,variants\na_2,b,\na,c,2", "line 3: Two clips are named 'a_2'"),
        (read_manifest, "a.csv", "name,prompt\na,", "line 2: it has no prompt"),
        (read_manifest, "a.csv", "name,prompt,loop\na,b,maybe", "loop: 'maybe' is neither"),
        (read_manifest, "a.csv", "name,prompt,seed\na,b,1.5", "seed: '1.5' is not a whole number"),
        (read_manifest, "a.csv", "name,prompt,seed\na,b,1.000", "seed: '1.000' is not a whole number"),
        (read_manifest, "a.csv", "name,prompt,speed\na,b,30", "speed.*not 30"),
        (read_manifest, "a.csv", "name,prompt,length,loop\na,b,0.2,yes", "A loop needs at least"),
        (read_manifest, "a.csv", "name,prompt,length,seconds\na,b,1,2", "gives seconds twice"),
        (read_manifest, "a.csv", "name,prompt,variants\na,b,600\nc,d,600", "line 3: A set may have 1000"),
        (read_manifest, "a.csv", "name,prompt,style\na,b,chiken", "line 2.*Did you mean 'chicken'"),
        (read_manifest, "a.csv", "name,prompt\n", "has no rows"),
        (read_manifest, "a.json", '[{"name": "a",}]', "not valid JSON.*line 1"),
        (read_manifest, "a.json", "[" * 10**5, "not valid JSON"),
        (read_manifest, "a.json", '{"name": "a", "prompt": "b"}', "one list of rows"),
        (read_timeline, "a.json", '[["walks", 1], true]', "row 2: it must be an object"),
        (read_timeline, "a.toml", "[[a]\n", "not valid TOML"),
        (read_timeline, "a.csv", "prompt,seconds\na,3000\nb,3000", "lasts 6000 s"),
        (read_timeline, "a.csv", "prompt,seconds\na,0", "line 2: seconds must be"),
        (read_path, "a.csv", "x,y\n0,1", "line 2: the column 'y' is unknown. Use x, z"),
        (read_path, "a.csv", "x,z,time\n0,0,2\n0,1,\n0,2,1", "line 4: the time 1 is not after 2"),
    ],
    ids=lambda value: str(getattr(value, "__name__", value))[:30],
)
def test_a_bad_table_is_refused_with_its_file_and_row(tmp_path, read, name, text, message):
    with pytest.raises(ValueError, match=f"{name}.*{message}"):
        read(write(tmp_path / name, text))


def test_variants_count_up_from_a_seed_that_follows_from_the_name():
    first, second, other = takes_of([Clip("a", "b", variants=2), Clip("c", "b")])
    assert (second.name, second.seed) == ("a_2", first.seed + 1) and other.seed not in (first.seed, second.seed)
    assert takes_of([Clip("a", "b")]) == [first]
