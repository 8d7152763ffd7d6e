from fractions import Fraction

import pytest

from basketui.commands.frequent_patterns import FINDINGS_VIEW, ITEMSETS_VIEW, RULES_VIEW, SEQUENCES_VIEW
from basketui.options.groups import Thresholds
from basketui.session.threshold_controls import THRESHOLD_CONTROLS, list_threshold_names

SUPPORT_CONTROL = THRESHOLD_CONTROLS["support"]


@pytest.mark.parametrize("total", [1, 10, 9835, 10**8])
def test_support_steps_reach_both_ends_and_always_move(total):
    thresholds, counts = Thresholds(min_count=1), [1]
    while options := SUPPORT_CONTROL.get_step_options(thresholds, total, 1):
        thresholds = thresholds.with_options(**options)
        counts.append(thresholds.resolve_min_count(total))
    assert counts[-1] == total and counts == sorted(set(counts))
    while options := SUPPORT_CONTROL.get_step_options(thresholds, total, -1):
        thresholds = thresholds.with_options(**options)
    assert thresholds.resolve_min_count(total) == 1


@pytest.mark.parametrize(
    ("text", "count"), [("1,000", 1000), ("1", 1), ("1%", 50), ("1e-2", 50), ("0,001", 5), ("1.0", 5000)]
)
def test_a_support_is_a_count_if_it_is_a_whole_number(text, count):
    assert Thresholds().with_options(**SUPPORT_CONTROL.parse_input(text)).resolve_min_count(5000) == count


@pytest.mark.parametrize(("text", "expected"), [("60", Fraction(3, 5)), ("0.6", Fraction(3, 5)), ("1", 1), ("0", 0)])
def test_a_confidence_above_one_is_a_percentage(text, expected):
    assert Thresholds().with_options(**THRESHOLD_CONTROLS["confidence"].parse_input(text)).min_confidence == expected


def test_values_are_formatted_and_placed_on_their_sliders():
    thresholds = Thresholds(min_count=10, min_confidence=Fraction(1, 2), min_lift=Fraction(0), max_consequent=1)
    controls = THRESHOLD_CONTROLS.values()
    texts = [control.format_value(thresholds, 100) for control in controls]
    assert texts == ["10.0% = 10", "50%", "0", "any", "≤ 1 item"]
    assert [control.get_slider_position(thresholds, 100) for control in controls] == pytest.approx([0.5, 0.5, 0, 1, 0])


def test_each_view_lists_the_thresholds_that_apply_to_it():
    assert list_threshold_names(RULES_VIEW) == list(THRESHOLD_CONTROLS)
    assert "then side" not in list_threshold_names(FINDINGS_VIEW)
    assert list_threshold_names(ITEMSETS_VIEW) == list_threshold_names(SEQUENCES_VIEW) == ["support", "length"]
