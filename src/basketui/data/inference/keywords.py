"""Scores a column name against the keywords of each role. Names only add to the evidence of the values."""

import re
import unicodedata
from functools import lru_cache
from typing import Literal

type KeywordCategory = Literal[
    "basket", "item", "label", "customer", "time", "quantity", "store", "level", "measure", "id"
]

EXACT_MATCH = 3  # the score of a name that is the category and nothing more, such as "order_id"
PARTIAL_MATCH = 2

_KEYWORDS: dict[KeywordCategory, str] = {
    "basket": "basket baskets transaction transactions trans txn trx tx tid invoice inv order orders receipt ticket "
    "bill cart session visit check cheque docket bon beleg kassenbon rechnung rechnungs bestellung bestell auftrag "
    "auftrags warenkorb transaktion transaktions facture commande panier factura pedido boleta transaccion cesta "
    "transacao cupom fatura ordine scontrino fattura transazione transaksi faktur nota struk paragon zamowienie "
    "kvitto factuur bestelling fis siparis чек чека заказ заказа 订单 订单号 订单编号 注文番号 伝票番号 주문번호",
    "item": "item items product products prod sku article articles goods stock upc ean gtin barcode plu asin isbn "
    "lineitem material merchandise dish movie track song artikel produkt ware produit produits producto "
    "productos articulo produto produtos prodotto articolo produk barang towar urun товар товара артикул 商品 상품 "
    "商品名 商品名称",
    "label": "description desc descr name title label labels detail bezeichnung beschreibung libelle designation nom "
    "descripcion nombre descricao nome descrizione nama naam omschrijving nazwa adi название наименование",
    "customer": "customer customers cust client member user household shopper buyer account loyalty card patient "
    "visitor email kunde kunden cliente pelanggan klant klient musteri клиент клиента покупатель 客户 顧客 会员",
    "time": "date time datetime timestamp day week period created when ts dt datum zeit uhrzeit tag jour heure fecha "
    "hora dia data ora tanggal waktu tarih дата время 日期 时间 日付",
    "quantity": "quantity qty qnty quant units pcs pieces menge anzahl stuck quantite qte cantidad unidades quantidade "
    "qtd qtde quantita jumlah kuantitas aantal antal ilosc adet miktar количество 数量",
    "store": "store shop branch outlet till register terminal location site kasse filiale markt magasin caisse "
    "tienda sucursal caja loja negozio toko cabang winkel sklep магазин",
    "level": "category categories cat subcategory department dept aisle group family class type brand section segment "
    "level commodity division manufacturer vendor supplier kategorie warengruppe gruppe marke categorie rayon famille "
    "categoria familia marca kategori категория",
    "measure": "price cost amount total value sales revenue tax vat discount disc weight size count rating score "
    "profit margin subtotal rank position pos line seq sequence index status method mode dow hour preis betrag summe "
    "umsatz prix montant precio importe preco valor prezzo importo harga prijs cena цена сумма",
    "id": "id ids no nr num number numero nummer n code cd key ref reference identifier uuid kode codigo codice cod "
    "kod nomor номер код",
}
_VOCABULARY = frozendict({category: frozenset(words.split()) for category, words in _KEYWORDS.items()})
_ALL_KEYWORDS = frozenset().union(*_VOCABULARY.values())
_NEUTRAL_KEYWORDS = _VOCABULARY["id"] | _VOCABULARY["label"]
_STOP_WORDS = frozenset(("de", "du", "do", "da", "del", "of", "the", "at", "purchased", "bought", "sold", "list"))
# "Order date" is a date and "product category" a category: these categories override the key's own keyword.
_OVERRIDDEN_BY: dict[KeywordCategory, tuple[KeywordCategory, ...]] = {
    "basket": ("time", "quantity", "level", "measure", "item", "customer", "store"),
    "item": ("time", "quantity", "level", "measure"),
    "label": ("time", "level", "customer", "store", "measure", "basket"),
    "customer": ("time", "level", "measure", "quantity"),
    "quantity": ("measure",),
    "store": ("level", "time"),
}


@lru_cache(maxsize=4096)
def split_words(name: str) -> tuple[str, ...]:
    """Split InvoiceNo, order_id, Bestellnummer or "N° de facture" into lower-case words without accents."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name[:200]).lower()
    unaccented = "".join(letter for letter in unicodedata.normalize("NFD", spaced) if not unicodedata.combining(letter))
    words = re.findall(r"[^\W\d_]+", unicodedata.normalize("NFC", unaccented))
    return tuple(part for word in words if word not in _STOP_WORDS for part in _split_compound(word))


def _split_compound(word: str) -> tuple[str, ...]:
    if word in _ALL_KEYWORDS:
        return (word,)
    splits = ((word[:index], word[index:]) for index in range(2, len(word) - 1))
    return next(filter(_ALL_KEYWORDS.issuperset, splits), (word,))


def score_keywords(name: str, category: KeywordCategory) -> int:
    """Return `EXACT_MATCH`, `PARTIAL_MATCH` if `name` has other words too, or 0 without a keyword of `category`."""
    words = set(split_words(name))
    other_words = words - _VOCABULARY[category]
    if other_words == words or any(other_words & _VOCABULARY[other] for other in _OVERRIDDEN_BY.get(category, ())):
        return 0
    return EXACT_MATCH if other_words <= _NEUTRAL_KEYWORDS else PARTIAL_MATCH


def has_only_keywords(cell: str) -> bool:
    words = split_words(cell)
    return bool(words) and _ALL_KEYWORDS.issuperset(words) and words != ("n",)


def get_numbered_stem(name: str) -> str | None:
    """Return "item" for "Item 12", or None if `name` has no number."""
    return re.sub(r"\d+", "", name).lower().strip() if any(map(str.isdigit, name)) else None
