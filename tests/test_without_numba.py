"""The main job runs where neither numba nor llvmlite can be imported."""

import json
import subprocess
import sys

import basketui

SCRIPT = """
import json, sys
sys.modules["numba"] = sys.modules["llvmlite"] = None

import basketui
from basketui.job import Job
from basketui.validation.recount import recount_rule, resolve_rule_items

baskets = basketui.load(sys.argv[1])
findings = basketui.findings(baskets, output=sys.argv[2])
rule = resolve_rule_items(baskets, *findings.row(0)[:2])
basket_ids = recount_rule(baskets, rule, Job()).basket_ids_by_cell["both"]
print(json.dumps({
    "rules": basketui.find_rules(baskets, min_count=20, min_confidence=0.5)[:, :5].rows(),
    "closed": basketui.find_itemsets(baskets, min_count=100, kind="closed").height,
    "findings": findings[:, :3].rows(),
    "recounted": len(basket_ids),
    "receipt": baskets.source.read_receipt(int(basket_ids[0]), Job()).lines["product_name"].to_list(),
}))
"""


def test_load_mine_findings_drill_down_and_export(sample_directory, tmp_path):
    source = sample_directory / "receipts.parquet"
    report_path = tmp_path / "report.html"
    output = json.loads(subprocess.check_output([sys.executable, "-c", SCRIPT, source, report_path]))
    compiled_rules = basketui.find_rules(source, min_count=20, min_confidence=0.5, algorithm="eclat")
    assert output["rules"] == [list(row) for row in compiled_rules[:, :5].rows()]
    assert output["closed"] == basketui.find_itemsets(source, min_count=100, kind="closed", algorithm="eclat").height
    antecedent, consequent, count = output["findings"][0]
    assert output["recounted"] == count
    assert {*antecedent, *consequent} <= set(output["receipt"])
    assert consequent[0] in report_path.read_text()
