"""How the rows of a manifest refer to each other, and to files."""

import pytest

from mdm_diffusers import Clip, read_manifest
from mdm_diffusers.request import KeepPace
from mdm_diffusers.request.clips import Relations, source_file, takes_of


def manifest(folder, text, **options):
    (folder / "m.csv").write_text(text)
    return read_manifest(folder / "m.csv", **options)


def test_every_column_is_read_and_a_source_is_found_beside_the_table(tmp_path):
    (tmp_path / "my #1.glb").touch()
    rows = "name,prompt,start,end,direction,mirror,source,hands,In place,Root motion\n"
    rows += "a,walk,,,-45,yes,,right:grip,no,Vertical\nb,,A,a,,,my #1.glb#Big Swing,,,yes\nc,,,,,b,,,yes,"
    a, b, c = manifest(tmp_path, rows)
    assert a == Clip(
        "a", "walk", direction=-45, mirror=True, hands="right:grip", in_place=False, root_motion="vertical"
    )
    assert source_file(b.source) == (str(tmp_path / "my #1.glb"), "Big Swing") and b.root_motion is True
    assert c == Clip("c", mirror="b", in_place=True)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("name,prompt,start\na,b,idle", "start of 'a' is 'idle', but no clip"),
        ("name,prompt,mirror\na,b,maybe", "mirror of 'a' is 'maybe'"),
        ("name,prompt,end\na,x,b\nb,x,a", "wait for each other: '.' needs '.' needs"),
        ("name,prompt,mirror\na,,a", "wait for each other"),
        ("name,prompt,loop,start,end\na,x,yes,b,c", "line 2: A loop ends as it starts"),
        ("name,prompt,direction\na,x,400", "line 2: The direction.*not 400"),
        ("name,prompt,hands\na,x,claw", "line 2: hands must be"),
        ("name,prompt,root_motion\na,x,up", "line 2: .*vertical"),
        ("name,source\na,gone.bvh", "line 2: there is no file .*gone.bvh"),
    ],
)
def test_rows_that_cannot_be_made_are_refused_by_name(tmp_path, rows, message):
    with pytest.raises((ValueError, FileNotFoundError), match=f"m.csv.*{message}"):
        manifest(tmp_path, rows)


def test_a_table_from_someone_else_opens_no_source(tmp_path):
    (tmp_path / "here.bvh").touch()
    assert manifest(tmp_path, "name,source\na,Idle", only_loaded=True)[0].source == "Idle"
    for name in ("here.bvh", "gone.BVH", "../x.glb#Idle"):
        with pytest.raises(ValueError, match="no source file named"):
            manifest(tmp_path, f"name,source\na,{name}", only_loaded=True)


def test_variants_keep_an_engines_suffix():
    names = [take.name for take in takes_of(Clip(name, "x", variants=2) for name in ("walk-loop", "Run_Loop", "loop"))]
    assert names == ["walk-loop", "walk_2-loop", "Run_Loop", "Run_2_Loop", "loop", "loop_2"]


def test_joins_lead_to_the_clip_that_first_has_the_pose():
    clips = [Clip("b", "x", start="a", end="a"), Clip("a", "x", start="idle", end="b"), Clip("c", mirror="b")]
    relations = Relations([*clips, Clip("idle", "x", loop=True, start="idle", end="idle")])
    assert relations.starts == relations.ends == dict.fromkeys("abc", "idle")
    assert relations.order[0] == "idle" and relations.order.index("b") < relations.order.index("c")


def test_a_blend_space_follows_its_forward_loop():
    def loop(name, prompt, **columns):
        return Clip(name, prompt, loop=True, **columns)

    clips = [
        loop("left", "strafe left", speed=1, direction=90),
        loop("ahead", "walk", speed=1),
        loop("plain", "walk backwards", speed=1),
        loop("fast", "walk", speed=2, direction=90),
        loop("old", "walk", speed=1, direction=90, style="old"),
        loop("run", "run forward", direction=0),
        loop("run_back", "Run backwards", direction=180),
    ]
    assert Relations(clips).leads == {"left": "ahead", "run_back": "run"}


def test_a_direction_is_that_of_the_mirrored_result():
    request = Clip("a", "walk", direction=-90, mirror=True).request()
    assert request.constraints == (KeepPace(None, 90),) and request.segments[0].prompt.endswith("left")


def test_the_starter_has_about_thirty_clips():
    assert 28 <= len(takes_of(read_manifest("starter"))) <= 36
