"""Conversions between a session's item ids and text such as "bread + butter → milk"."""


def format_entry(baskets, entry):
    return " → ".join(" + ".join(sorted(baskets.get_item_names(part))) for part in entry)


def parse_entry(session, text):
    baskets = session.snapshot.dataset.baskets
    return tuple(tuple(sorted(map(baskets.find_item_id, part.split(" + ")))) for part in text.split(" → "))


def list_entries(session):
    listing = session.snapshot.rows.listing
    return listing.get_rows(0, listing.row_count).to_entries()


def list_rows(session):
    return [format_entry(session.snapshot.dataset.baskets, entry) for entry in list_entries(session)]


def get_cursor_text(session):
    return format_entry(session.snapshot.dataset.baskets, session.snapshot.rows.cursor_entry)


def move_cursor_to(session, text):
    session.rows.move_cursor(list_rows(session).index(text))
