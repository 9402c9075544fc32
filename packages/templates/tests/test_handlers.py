"""A user's own commands: registering, phases, binding, awaiting and failing."""

from itertools import count

import anyio
import pytest

import handrail_templates
from handrail_templates import Command, TemplateEngine, TemplateError

pytestmark = [pytest.mark.anyio, pytest.mark.filterwarnings("error")]


@pytest.fixture
def engine():
    return TemplateEngine()


def counter():
    numbers = count(1)
    return lambda arg, context: next(numbers)


async def shout(arg, context):
    await anyio.lowlevel.checkpoint()
    return arg.upper()


def test_a_handler_gets_its_argument_and_the_context(engine):
    engine.register("show", lambda arg, context: f"{arg!r}/{context['lang']}")
    assert (
        engine.process_sync("{{SHOW}} {{Show:}} {{show:a: b}}", {"lang": "es"}) == "None/es ''/es 'a: b'/es"
    )


async def test_a_handler_may_leave_out_the_context_or_both_parameters(engine):
    async def double(arg):
        return arg * 2

    engine.register("COMPANY", lambda: "Acme")
    engine.register("DOUBLE", double, dynamic=True)
    assert await engine.process("{{COMPANY}} {{COMPANY:x}} {{DOUBLE:a}}") == "Acme Acme aa"


def test_a_handler_cannot_change_the_callers_context(engine):
    context = {"model": "m"}
    engine.register("CLEAR", lambda arg, context: context.clear())
    assert engine.process_sync("{{CLEAR}}", context) == ""
    assert engine.compile("{{CLEAR}}").bind(context).render_sync(context) == ""
    assert context == {"model": "m"}


def test_an_override_wins_whatever_the_order_and_the_built_in_comes_back(engine):
    context = {"model": "built in"}
    templates = [engine.compile("{{MODEL}}"), engine.compile("{{MODEL}}").bind(context)]

    def everywhere():
        return {engine.process_sync("{{MODEL}}", context), *(each.render_sync(context) for each in templates)}

    engine.register("model", lambda arg, context: "mine")
    assert everywhere() == {"mine"}
    engine.register("MODEL", lambda arg, context: "newer", dynamic=True)
    assert everywhere() == {"newer"}
    for _ in range(2):
        engine.unregister("Model")
        assert everywhere() == {"built in"}


def test_engines_share_no_commands(engine):
    engine.register("mine", counter())
    assert engine.has("Mine") and engine.get_registered_handlers()[-1] == "MINE"
    assert not TemplateEngine().has("MINE") and not handrail_templates.has("MINE")
    engine.unregister("MINE")
    assert not engine.has("MINE") and engine.process_sync("{{MINE}}") == "{{MINE}}"


async def test_the_modules_functions_share_one_engine():
    handrail_templates.register("COMPANY", lambda arg, context: "Acme")
    try:
        assert "COMPANY" in handrail_templates.get_registered_handlers()
        assert handrail_templates.process_sync("{{COMPANY}}") == "Acme"
        assert await handrail_templates.process("{{COMPANY}}") == "Acme"
        assert handrail_templates.compile("{{COMPANY}}").render_sync() == "Acme"
    finally:
        handrail_templates.unregister("COMPANY")
    assert not handrail_templates.default_engine.has("COMPANY")


@pytest.mark.parametrize(
    ("phase", "text"),
    [("static", "1 {{D}} {{{S}}}"), ("dynamic", "{{S}} 1 {{S}}"), ("all", "1 1 {{S}}")],
)
async def test_a_phase_fills_only_its_own_commands(engine, phase, text):
    engine.register("S", lambda arg, context: 1)
    engine.register("D", lambda arg, context: 1, dynamic=True)
    assert engine.process_sync("{{S}} {{D}} {{{S}}}", phase=phase) == text
    assert await engine.process("{{S}} {{D}} {{{S}}}", phase=phase) == text


def test_static_values_are_made_once_and_dynamic_ones_at_each_render(engine):
    engine.register("S", counter())
    engine.register("D", counter(), dynamic=True)
    bound = engine.compile("{{S}} {{D}}").bind()
    assert bound.render_sync() == "1 1"
    engine.register("OTHER", counter())
    assert bound.render_sync() == "1 2"


def test_each_binding_stands_alone(engine):
    template = engine.compile("{{USER_ID}}")
    ann = template.bind({"user_id": "ann"})
    bob = ann.bind({"user_id": "bob"})
    assert [each.render_sync({"user_id": "cy"}) for each in (ann, bob, template)] == ["ann", "bob", "cy"]


def test_the_renders_context_lies_over_the_bound_one(engine):
    engine.register("GET", lambda arg, context: context[arg], dynamic=True)
    bound = engine.compile("{{GET:a}}{{GET:b}}").bind({"a": 1, "b": 2})
    assert [bound.render_sync({"b": 3}), bound.render_sync()] == ["13", "12"]


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("handler", [shout, lambda arg, context: shout(arg, context)])
async def test_an_async_handler_is_awaited_or_named(engine, handler, dynamic):
    engine.register("SHOUT", handler, dynamic=dynamic)
    text = "a\n{{SHOUT:b}} {{SHOUT:c}}"
    bound = engine.compile(text).bind()
    for call in (bound.render_sync, lambda: engine.process_sync(text)):
        with pytest.raises(TemplateError, match=r"line 2: \{\{SHOUT:b\}\} has an async handler"):
            call()
    assert await engine.process(text) == await bound.render() == "a\nB C"


def test_the_static_phase_does_not_meet_an_async_dynamic_handler(engine):
    engine.register("SHOUT", shout, dynamic=True)
    assert engine.process_sync("{{MODEL}} {{SHOUT:a}}", {"model": "m"}, "static") == "m {{SHOUT:a}}"


async def test_overlapping_renders_agree_on_an_async_static_value(engine):
    number, texts = counter(), []

    async def token(arg, context):
        await anyio.lowlevel.checkpoint()
        return number(arg, context)

    async def render():
        texts.append(await bound.render())

    engine.register("TOKEN", token)
    bound = engine.compile("{{TOKEN}}").bind()
    async with anyio.create_task_group() as group:
        group.start_soon(render)
        group.start_soon(render)
    assert [*texts, bound.render_sync()] == ["1", "1", "1"]


@pytest.mark.parametrize("handler", [shout, lambda arg, context: arg.upper()])
async def test_a_handlers_error_names_the_command_and_its_line(engine, handler):
    engine.register("SHOUT", handler, dynamic=True)
    text = "{{MODEL}}\r\n{{raw}}\n{{/raw}}\n{{shout}}"
    bound = engine.compile(text).bind({"model": "more\nlines"})
    for call in (bound.render, lambda: engine.process(text)):
        with pytest.raises(
            TemplateError, match=r"line 4: \{\{SHOUT\}\} failed with AttributeError"
        ) as caught:
            await call()
        assert (caught.value.command, caught.value.line) == ("SHOUT", 4)
        assert isinstance(caught.value.__cause__, AttributeError)


async def test_a_render_can_be_cancelled(engine):
    engine.register("WAIT", lambda arg, context: anyio.sleep_forever())
    with anyio.move_on_after(0) as scope:
        await engine.process("{{WAIT}}")
    assert scope.cancelled_caught


def test_a_template_lists_its_commands_and_the_unknown_ones(engine):
    template = engine.compile("{{model}} {{{TIME}}}\n{{DATE:YY}} {{DAET}}")
    typo = Command("DAET", None, 2, dynamic=False, known=False)
    listed = (Command("MODEL", None, 1, False, True), Command("DATE", "YY", 2, True, True), typo)
    assert template.commands == template.bind().commands == listed
    assert template.unknown == (typo,)
    engine.register("DAET", counter())
    assert template.unknown == ()


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda engine: engine.register("two words", str), "'two words' cannot name"),
        (lambda engine: engine.register("Raw", str), "'Raw' cannot name"),
        (lambda engine: engine.register("A", "text"), "not callable"),
        (lambda engine: engine.register("A", lambda a, b, c: ""), r"needs \(a, b, c\)"),
        (lambda engine: engine.compile(b"text"), "not bytes"),
        (lambda engine: engine.process_sync("", phase="both"), "no phase 'both'"),
        (lambda engine: engine.process_sync("", "static"), "context is a dict"),
    ],
)
def test_misuse_is_explained(engine, misuse, message):
    with pytest.raises(TemplateError, match=message):
        misuse(engine)
