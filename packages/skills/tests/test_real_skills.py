import json
import re
from collections import Counter

import pytest
import skills_ref

from handrail_skills import (
    SkillManifestError,
    SkillRegistry,
    load_skill,
    parse_skill_manifest,
    validate_skill,
)


def rows(path):
    return [json.loads(line) for line in path.read_text("utf-8").split("\n") if line]


@pytest.fixture(scope="module")
def corpus(shared):
    registry = SkillRegistry()
    registry.discover(shared / "skills/corpus", on_error=lambda error, path: pytest.fail(str(error)))
    return registry


def test_every_public_skill_is_found_and_loads(shared, corpus):
    expected = rows(shared / "skills/expected.jsonl")
    assert len(corpus.list()) == len(expected) == 607
    for row in expected:
        skill = corpus.load(row["name"])
        assert (skill.manifest.description, skill.warnings) == (row["description"], [])
        assert skill.dir / "SKILL.md" == shared / "skills/corpus" / row["path"]


def test_every_broken_skill_keeps_its_whole_description_and_warns(shared):
    files = sorted((shared / "skills/broken").rglob("SKILL.md"))
    assert len(files) == 38
    for file in files:
        skill = load_skill(file.parent)
        typed = re.search(r"(?ms)^description:(.*?)^(?:[a-z_-]+:|metadata$|---)", file.read_text("utf-8"))[1]
        words = typed.replace("\\", "").strip().lstrip(">").strip('"').split()
        assert skill.manifest.description.replace("\\", "").split() == words
        assert [(w.path, w.line > 2, bool(w.fix)) for w in skill.warnings] == [(file, True, True)]


def test_the_cases_that_other_loaders_got_wrong(shared, tmp_path):
    for case in rows(shared / "cases/skills.jsonl"):
        title, source, warns = case.pop("case"), case.pop("source"), case.pop("warns", False)
        if "error" in case:
            with pytest.raises(SkillManifestError, match=case["error"]):
                parse_skill_manifest(source)
            continue
        manifest, instructions = parse_skill_manifest(source)
        got = {**manifest.model_dump(), "instructions": instructions}
        assert {key: got[key] for key in case} == case, title
        (tmp_path / "SKILL.md").write_bytes(source.encode())
        assert bool(load_skill(tmp_path).warnings) == warns, title


def test_a_skill_is_the_first_result_for_its_own_name(corpus):
    assert [e.name for e in corpus.list() if corpus.search(e.name, limit=1) != [e]] == []


def test_verdicts_differ_from_skills_ref_only_as_the_docs_say(corpus):
    kinds = Counter()
    for entry in corpus.list():
        ours, theirs = validate_skill(entry.dir), skills_ref.validate(entry.dir)
        rules = {problem.rule for problem in ours} - {"missing-link", "outside-link"}
        passes = all(problem.severity == "warning" for problem in ours)
        kinds[not theirs, passes, *rules] += 1
    assert kinds == {
        (True, True): 562,
        (False, False, "name-folder"): 15,
        (False, True, "unknown-key"): 16,
        (False, True): 14,
    }
