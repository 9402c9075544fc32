"""What holds for any text: escapes, values that look like commands, and size."""

import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from handrail_templates import TemplateEngine

ENGINE = TemplateEngine()
ENGINE.register("LIVE", lambda arg, context: context.get("live"), dynamic=True)
SCRAPS = [
    *("{", "}", "{{", "}}", "{{{", "}}}", "{{raw}}", "{{/raw}}", "{{/", "raw", "{{RAW}}", ":", " ", "\n"),
    *("MODEL", "LIVE", "{{MODEL}}", "{{LIVE}}", "{{NOPE}}", "{{NOPE:", "\\1", "$&", "é"),
]
TANGLES = st.lists(st.sampled_from(SCRAPS), max_size=10).map("".join)


def every_way(text, context):
    static = ENGINE.process_sync(text, context, "static")
    return {
        ENGINE.process_sync(text, context),
        ENGINE.compile(text).render_sync(context),
        ENGINE.compile(text).bind(context).render_sync(context),
        ENGINE.process_sync(static, context, "dynamic"),
    }


@given(st.text() | st.text("{}: a\n"))
def test_text_without_commands_is_unchanged(text):
    while "{{{" in text:
        text = text.replace("{{{", "{{")
    assert every_way(text, {}) == {text}


@given(TANGLES | st.text())
def test_a_raw_block_comes_out_verbatim(text):
    text = text.replace("{{/", "{{ /")
    assert every_way(f"{{{{MODEL}}}}{{{{raw}}}}{text}{{{{/raw}}}}{{{{LIVE}}}}", {"model": 1, "live": 2}) == {
        f"1{text}2"
    }


@given(st.sampled_from(SCRAPS).map(lambda scrap: scrap.strip("{}")) | st.text().filter({*"{}"}.isdisjoint))
def test_triple_braces_come_out_double(text):
    assert every_way("{{{" + text + "}}}", {}) == {"{{" + text + "}}"}


@given(TANGLES, TANGLES)
def test_no_value_is_expanded_again(model, live):
    context = {"model": model, "live": live}
    assert every_way("{{MODEL}}{{LIVE}}{{MODEL}}{{MODEL}}", context) == {model + live + model + model}


@settings(max_examples=600)
@given(TANGLES, TANGLES, TANGLES)
def test_binding_and_two_phases_equal_one_pass(text, model, live):
    assert len(every_way(text, {"model": model, "live": live})) == 1


@pytest.mark.parametrize(
    ("text", "out"),
    [
        ("{{raw}} never closed {{MODEL}}", "{{raw}} never closed m"),
        ("{{{ never closed {{MODEL}}", "{{{ never closed m"),
        ('{"a":{"b":{{MODEL}}}}', '{"a":{"b":m}}'),
        ("{{raw}}a{{/raw}}{{MODEL}}{{RAW}}b{{/RAW}}", "amb"),
        ("{{{raw}}}{{MODEL}}{{{/raw}}}", "{{raw}}m{{/raw}}"),
        ("{{#if a}}{{ user.name }}{{/if}} {% raw %}", "{{#if a}}{{ user.name }}{{/if}} {% raw %}"),
    ],
)
def test_other_braces_are_left_alone(text, out):
    assert every_way(text, {"model": "m"}) == {out}


@pytest.mark.parametrize(
    ("unit", "repeats"),
    [("{", 10_000_000), ("{{a:", 1_000_000), ("{{{ ", 200_000), ("{{raw}}" + " " * 50, 100_000)],
    ids=["brace", "argument", "triple", "raw"],
)
def test_megabytes_of_unclosed_openers_are_read(unit, repeats):
    """Searching the rest of the text again from each opener would take hours."""
    text = unit * repeats
    assert ENGINE.process_sync(text) == text


def test_the_package_needs_only_the_standard_library():
    code = (
        "import sys; before = {*sys.modules}; import handrail_templates as t;"
        "t.process_sync('{{DATE}}{{RANDOM}}');"
        "print(*{name.partition('.')[0] for name in {*sys.modules} - before} - sys.stdlib_module_names)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == ["handrail_templates"]
