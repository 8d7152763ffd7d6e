import re
from pathlib import Path

import basketui.tui
from basketui.tui.keymap import KEYMAP, create_bindings, format_key_reference


def test_the_key_reference_is_generated_from_the_keymap():
    assert (Path(__file__).parents[2] / "docs" / "keys.md").read_text() == format_key_reference() + "\n"


def test_every_action_outside_a_dialog_has_a_printable_or_basic_key():
    basic_keys = {"enter", "tab", "shift+tab", "escape", "space"}
    for scope in KEYMAP.keys() - {"Prompts and menus", "Always"}:
        for key in KEYMAP[scope]:
            assert any(len(name) == 1 or name in basic_keys for name in key.names.split()), key


def test_every_binding_has_a_unique_id_and_an_action_method():
    """Textual silently ignores a binding whose action method is missing."""
    bindings = create_bindings(*KEYMAP)
    source = "".join(path.read_text() for path in Path(basketui.tui.__file__).parent.rglob("*.py"))
    action_names = {binding.action.partition("(")[0].rpartition(".")[2] for binding in bindings}
    assert action_names <= set(re.findall(r"def action_(\w+)", source))
    assert len({binding.id for binding in bindings}) == len(bindings)
