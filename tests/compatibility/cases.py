"""The compatibility cases. Each case's text is also its key in expected.json.

`inputs.py` writes the files that they name. `$PUBLIC` is the directory of public data files.
"""

from tests.compatibility.inputs import BINARY_SOURCES, TEXT_FILES

# Options that no case runs. Every released option is still checked to be accepted by each of its commands.
EXEMPT_OPTIONS = {
    "--cluster": "starts or connects to a Dask cluster",
    "--ascii": "needs a terminal: see test_store.py",
    "-h": "see test_interface.py",
    "--help": "see test_interface.py",
}
# Options that must not change the rows. The recorder requires every other option to change some case's result.
NEUTRAL_OPTIONS = {"--verify", "--threads", "--quiet", "-q"}

RULE_MEASURES = (
    "jaccard,cosine,kulczynski,zhang,certainty,odds_ratio,fisher_p,length,redundant,significant,p_value,expected,"
    "adjusted_lift,extra_baskets,customers,top_two_share,anonymous_share,median_basket_size,warning"
)
FILTERS = [
    *["TEA", "if:tea then:jam", "=P00", 'then:="jam"', "gin|oil", "-tea -then:jam -lift>2", "conf>=50% count<1,000"],
    *["fisher_p<1e-9", "count=20", "length!=2 support<=0.05", "redundant=no", "warning=none", "lift>"],
]
RULES = "rules shop.csv --min-count 15"
FINDINGS = "findings shop.csv --min-count 8"
SEQUENCES = "sequences shop.csv --min-count 25 --max-length 2"
RECEIPTS = "receipts.parquet --min-support 1%"
OUTPUT_SUFFIXES = ["csv", "jsonl", "parquet", "xlsx", "html"]

READING_CASES = [
    *(f"itemsets '{name}' --min-count 1" for name in [*TEXT_FILES, *BINARY_SOURCES]),
    *(f"info {name} --format jsonl" for name in ["unclean.csv", "attributes.csv", "partitioned", "nested.jsonl"]),
    *(f"itemsets - --min-count 1 < {name}" for name in ["long.csv", "long.parquet"]),
    *(f"itemsets long.csv --min-count 1 --layout {name}" for name in ["long", "baskets", "table"]),
    "itemsets attributes.csv --min-count 1 --layout table",
    "itemsets list.csv --min-count 1 --layout list",
    "itemsets onehot.csv --min-count 1 --layout onehot",
    "itemsets onehot_words.csv --min-count 1 --true-value sim",
    "itemsets long.csv --min-count 1 --basket 2 --item 1",
    "itemsets restart.csv --min-count 1 --basket STORE --basket number",
    "itemsets shop.csv --min-count 30 --item product_code",
    "itemsets shop.csv --min-count 30 --item product_code --label category",
    "itemsets shop.csv --min-count 30 --quantity ''",
    "itemsets shop.csv --min-count 30 --level category",
    "itemsets shop.csv --min-count 30 --items products.csv --level aisle",
    "itemsets shop.csv --min-count 30 --items products.csv --level aisle --keep-apart",
    "itemsets shop.csv --min-count 30 --items products.csv --where \"division = 'Food'\"",
    "itemsets shop.csv --min-count 5 --where \"store = 'Web' AND time >= '2024-03-01'\"",
    "itemsets shop.csv --min-count 30 --without tea --without P02",
    "itemsets shop.csv --min-count 10 --max-basket-size 3",
    "itemsets hash.txt --min-count 1 --separator '#'",
    "itemsets long.tsv --min-count 1 --separator tab",
    "itemsets fimi.dat --min-count 1 --separator space",
    "itemsets baskets.csv --min-count 1 --separator none",
    "itemsets baskets.csv --min-count 1 --layout baskets --header yes",
    "itemsets long.csv --min-count 1 --header no",
    "itemsets baskets.csv --min-count 1 --skip-rows 2",
    "itemsets latin1.csv --min-count 1 --encoding latin-1",
    "itemsets workbook.xlsx --min-count 1 --sheet Lines",
    *(f"itemsets unclean.csv --min-count 1 {flag}" for flag in ["--keep-returns", "--keep-missing", "--exact-names"]),
    *(f"sequences dates.csv --min-count 3 --date-order {order}" for order in ["dmy", "mdy", "ymd"]),
    "sequences dates.csv --min-count 3 --date-order dmy --time date --time clock --visit hour",
    "sequences shop.csv --min-count 20 --max-length 2 --time receipt_id --max-gap 30",
    "sequences shop.csv --min-count 3 --max-length 2 --customer store",
]

COMMAND_CASES = [
    "info --demo --format jsonl",
    "info shop.csv",
    "info shop.csv --format table",
    "itemsets ten_baskets.csv",
    *(f"itemsets ten_baskets.csv --min-count 2 --kind {kind}" for kind in ["frequent", "closed", "maximal"]),
    *(f"itemsets shop.csv --min-count 5 --algorithm {name}" for name in ["auto", "apriori", "eclat", "fpgrowth"]),
    "itemsets shop.csv --min-support 0.02 --verify --threads 1 --memory 1GB --quiet",
    "itemsets shop.csv --min-support 1% --max-length 2 --measures size --sort size --filter tea --limit 9 -q",
    "rules shop.csv",
    f"rules {RECEIPTS} --min-confidence 50% --measures jaccard,cosine",
    "rules ten_baskets.csv --min-count 2 --format jsonl",
    "rules ten_baskets.csv --min-count 99",
    "rules weather.csv --min-count 1 --filter Play=No --measures expected,adjusted_lift",
    *(f"{RULES} --format {name}" for name in ["table", "csv"]),
    *(f"{RULES} --filter '{text}'" for text in FILTERS),
    f"{RULES} --measures {RULE_MEASURES}",
    f"{RULES} --min-confidence 0.5 --min-lift 2",
    f"{RULES} --max-consequent 2",
    f"{RULES} --max-consequent any --max-length any",
    f"{RULES} --sort kulc --reverse --limit 20",
    f"{RULES} --sort fisher_p",
    f"{RULES} --non-redundant",
    f"{RULES} --significant",
    f"{RULES} --holdout 25% --measures later_count,later_confidence",
    f"{RULES} --holdout 2024-03-15 --holds",
    f"{RULES} --holdout 25% --filter holds=fails",
    f"{RULES} --time '' --holdout 25% --seed 5",
    f"findings --demo --measures {RULE_MEASURES},family,family_size",
    "findings receipts.parquet --holdout 25% --holds --limit 10 -o output.html",
    FINDINGS,
    f"{FINDINGS} --all-directions --unfolded",
    f"{FINDINGS} --keep-chance",
    f"{FINDINGS} --keep-chance --min-adjusted-lift 0",
    f"{FINDINGS} --keep-chance --complements",
    "check ten_baskets.csv --if bread --then butter",
    f"check shop.csv --if P00 --if bread --then jam --measures {RULE_MEASURES}",
    "check ten_baskets.csv --if bread --then butter --format table",
    "sweep ten_baskets.csv",
    "sweep ten_baskets.csv --min-confidence 70% -o output.parquet",
    "top shop.csv --max-length 3",
    "top shop.csv -k 7 --by leverage --filter if:gin",
    "top shop.csv -k 10 --by lift --non-redundant --significant --min-count 5",
    "top shop.csv -k 10 --max-consequent 2 --min-count 10",
    "contrast shop.csv --by store --measures difference,improvement,count,support",
    "contrast shop.csv --by \"store = 'Web'\" --min-difference 15% --filter improvement>0 --format jsonl",
    "contrast shop.csv --by store --min-difference 20%",
    "contrast weather.csv --by Play --class-weight Yes=1",
    "contrast shop.csv --by store --class-weight Web=1 --class-weight North=-3 --reverse --limit 10"
    " --measures mean_weight,change,share_Web,improvement",
    "recommend receipts.parquet --have Tomatoes --have Mozzarella --limit 5",
    "recommend shop.csv --have gin --sort lift",
    "sequences spmf.txt",
    "sequences baskets.csv --min-count 1",
    "sequences spmf.txt --min-count 2 --layout spmf --max-gap 1",
    "sequences spmf_times.txt --min-count 1 --min-gap 3",
    *(f"sequences spmf.txt --min-count 2 --kind {kind}" for kind in ["closed", "maximal"]),
    *(
        f"sequences spmf.txt --min-count 2 --algorithm {name} --verify"
        for name in ["auto", "prefixspan", "spade", "gsp", "freespan"]
    ),
    *(f"{SEQUENCES} --visit {unit}" for unit in ["day", "hour", "minute", "basket"]),
    f"{SEQUENCES} --min-gap 2h --max-gap 30d",
    f"{SEQUENCES} --visit basket --min-gap 45s --max-gap 4w",
    f"{SEQUENCES} --visit minute --min-gap 15min --format jsonl",
    f"{SEQUENCES} --rules --no-reorders --min-confidence 70% --measures warning",
    *(f"rules ten_baskets.csv --min-count 2 -o output.{suffix}" for suffix in OUTPUT_SUFFIXES),
    *(f"sequences spmf.txt --min-count 2 --output output.{suffix}" for suffix in ["parquet", "xlsx", "html"]),
    "itemsets unclean.csv --min-count 1 -o output.xlsx",
    "contrast shop.csv --by store -o output.parquet",
    "info ten_baskets.csv -o output.jsonl",
    *(f"completion {shell}" for shell in ["bash", "zsh", "fish"]),
]

ERROR_CASES = [
    *(f"info {name}" for name in ["missing.csv", "empty.csv", "long.csv.bz2", "latin1.csv", "workbook.xlsx"]),
    "info ragged.csv",
    "rules",
    "explore missing.csv",
    "rules ten_baskets.csv --unknown",
    "rules ten_baskets.csv --min-support 2",
    "rules ten_baskets.csv --min-support 1% --min-count 2",
    "rules ten_baskets.csv --measures unknown",
    "rules ten_baskets.csv --collection unknown",
    "rules long.csv -o long.csv",
    "rules ten_baskets.csv -o output.txt",
    "check ten_baskets.csv --if unknown --then butter",
    "sequences dates.csv",
    "sequences spmf.txt --algorithm freespan --max-gap 1",
    "itemsets dense.dat --min-count 1 --memory 1MB",
]

STORE_CASES = [
    *(f"rules {RECEIPTS} --marked {mark}" for mark in ["keep", "reject", "flag", "any", "none"]),
    'rules receipts.parquet --marked any --collection "Été \'25"',
    "rules receipts.parquet --marked keep -o output.xlsx",
    "rules receipts.parquet --marked any -o output.html",
    "recommend receipts.parquet --have Spaghetti --marked keep",
    "info export.csv --format jsonl",
    "info workbook.xlsx --format jsonl",
    "rules ten_baskets.csv",
]

PYTHON_CASES = [
    "repr(load(BASKETS)), len(load(BASKETS)), isinstance(load(BASKETS), Baskets), findings is find_findings",
    "info('shop.csv', without=['tea', 'jam'], basket=['receipt_id'], keep_returns=True)",
    "info(load(BASKETS))['layout']",
    *(
        f"find_itemsets({source}, min_count=1)"
        for source in [
            *["BASKETS", "RECORDS", "dict(enumerate(BASKETS))", "Path('long.csv')", "'parts/*.csv'", "load(BASKETS)"],
            *["pl.DataFrame(RECORDS)", "pl.LazyFrame(RECORDS)", "pl.DataFrame(RECORDS).to_arrow()"],
            *["pd.DataFrame(RECORDS)", "np.array([[1, 0, 1], [1, 1, 0], [1, 0, 1]])"],
        ]
    ),
    "find_itemsets('ten_baskets.csv', min_support=Fraction(1, 5), max_length=2, kind='closed', algorithm='apriori')",
    "find_itemsets(BASKETS, min_count=1)['items'].cast(pl.List(pl.String)).to_list()",
    "find_rules(load('receipts.parquet', without='Delivery fee'), min_support=0.01, min_confidence=0.5)",
    "find_rules('shop.csv', min_count=15, min_lift=1.5, max_length='any', max_consequent=2, non_redundant=True)",
    f"find_rules('shop.csv', min_support='3%', measures={RULE_MEASURES.split(',')})",
    "find_rules('shop.csv', min_count=15, filter='then:jam', sort='cosine', reverse=True, limit=5)",
    "find_rules(BASKETS, min_count=99)",
    "find_rules('ten_baskets.csv', min_count=2, output=Path('output.parquet'))",
    "findings('shop.csv', measures=['extra_baskets', 'family', 'family_size'], limit=10, output='output.html')",
    "find_findings('shop.csv', min_count=8, holdout=date(2024, 3, 15), measures='later_count,later_confidence')",
    "find_findings('shop.csv', min_support=0.02, holdout=0.25, holds=True, unfolded=True)",
    "check([['tea', 'jam'], ['tea'], ['oil']], if_='tea', then='jam')",
    "check('shop.csv', ['tea', 'bread'], ['jam'])",
    "sweep('ten_baskets.csv', min_confidence=0.5, output='output.csv')",
    "top('shop.csv', 5, 'lift', min_count=10)",
    "top('ten_baskets.csv', k=3, by='leverage')",
    "contrast('shop.csv', 'store', min_difference=0.2)",
    "contrast('weather.csv', by='Play', class_weight={'Yes': 1, 'No': -1})",
    "contrast('weather.csv', by='Play', class_weight=['Yes=1'])",
    "find_sequences([[['tea', 'jam'], ['oil']], [['tea'], ['oil']]], min_count=2)",
    "find_sequences([[('colour', 'red'), ('size', 'small')], [('colour', 'red')]], min_count=1)",
    "find_sequences('shop.csv', min_support=0.5, max_length=2, min_gap='2d', max_gap=timedelta(30), rules=True)",
    "recommend('shop.csv', ['tea', 'gin'], limit=3)",
    "recommend('ten_baskets.csv', have='bread')",
    "load('missing.csv')",
    "load('workbook.xlsx')",
    "find_rules(BASKETS, min_support=2)",
    "find_rules(BASKETS, unknown=1)",
    "find_rules(load('shop.csv'), without='tea')",
    "find_itemsets('dense.dat', min_count=1, memory='1MB')",
]

PUBLIC_CASES = [
    "rules $PUBLIC/retail/groceries.csv --min-support 0.5% --min-confidence 20%",
    "findings $PUBLIC/retail/online_retail.parquet --min-support 2% --holdout 25% --measures warning,extra_baskets",
    "rules $PUBLIC/retail/journey_transactions.parquet --items $PUBLIC/retail/journey_products.parquet"
    " --level department --min-support 2%",
    "itemsets $PUBLIC/fimi/chess.dat --min-count 2700 --kind closed",
    "contrast $PUBLIC/tables/titanic_train.csv --by Survived",
    "sequences $PUBLIC/sequences/SIGN.txt --min-count 300",
]

CASES = {
    "reading": READING_CASES,
    "commands": COMMAND_CASES,
    "errors": ERROR_CASES,
    "store": STORE_CASES,
    "python": PYTHON_CASES,
    "public": PUBLIC_CASES,
}
COMMAND_LINES = [*READING_CASES, *COMMAND_CASES, *ERROR_CASES, *STORE_CASES]
