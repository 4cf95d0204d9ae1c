"""Options that came after a sweep was stored."""

import json

import pytest

from kettle.record.errors import StatusError


def test_a_sweep_that_was_stored_without_an_option_cannot_gain_it(site):
    site.write()
    site.run()
    plan = json.loads(site.folder.plan.read_text())
    for name in ("allow_output_reuse", "allow_model_class", "sanitize"):
        plan["settings"]["sweep"].pop(f"judge.{name}", None)
    site.folder.plan.write_text(json.dumps(plan))
    site.write("judge.sanitize = true")
    with pytest.raises(StatusError, match=r"judge\.sanitize was \w+ and is true"):
        site.run()
    site.write()
    assert site.run().scored == 1 and "changed" not in site.said
