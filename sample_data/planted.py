"""The rules that the generator plants in the synthetic receipts."""

from typing import NamedTuple


class PlantedRule(NamedTuple):
    """A basket that contains every `antecedent` item gets the `consequent` with this `probability`."""

    antecedent: tuple[str, ...]
    consequent: str
    probability: float
    kind: str = "plain"
    seed_fraction: float = 0.0
    """The fraction of all baskets to which the whole antecedent is added first."""


FEE = "Delivery fee"
STORE_WEIGHTS = {"High Street": 0.36, "Riverside": 0.27, "Station": 0.25, "Online": 0.12}
FLAVOURS = ("Strawberry yogurt", "Peach yogurt", "Cherry yogurt", "Vanilla yogurt")

PLANTED = (
    PlantedRule(("Spaghetti",), "Pasta sauce", 0.60),
    PlantedRule(("Tortilla chips",), "Salsa", 0.55),
    PlantedRule(("Gin",), "Tonic water", 0.75, seed_fraction=0.012),
    PlantedRule(("Beef burgers",), "Burger buns", 0.70, seed_fraction=0.015),
    PlantedRule(("Nappies",), "Baby wipes", 0.60),
    PlantedRule(("Shampoo",), "Conditioner", 0.45),
    PlantedRule(("Peanut butter",), "Strawberry jam", 0.30),
    PlantedRule(("Bacon",), "Eggs", 0.35),
    PlantedRule(("Curry paste",), "Coconut milk", 0.55),
    PlantedRule(("Curry paste",), "Naan", 0.35),
    PlantedRule(("Smoked salmon",), "Bagels", 0.45),
    PlantedRule(("Hummus",), "Pitta", 0.35),
    PlantedRule(("Brie",), "Crackers", 0.30),
    PlantedRule(("Razors",), "Shaving foam", 0.50),
    PlantedRule(("Red wine",), "Dark chocolate", 0.12),
    PlantedRule(("Sushi rice",), "Nori sheets", 0.70),
    PlantedRule(("Mascarpone",), "Sponge fingers", 0.60),
    PlantedRule(("Cornflakes",), "Whole milk", 0.15, "weak"),
    PlantedRule(("Tomatoes", "Mozzarella"), "Basil", 0.75, "triple", 0.014),
    PlantedRule(("Flour", "Sugar"), "Baking powder", 0.65, "triple", 0.008),
    PlantedRule(("Saffron",), "Paper cups", 0.90, "two customers"),
    PlantedRule(("Strawberries",), "Double cream", 0.50, "fades"),
    PlantedRule(("Chicken sandwich",), "Smoothie", 0.65, "one store"),
    PlantedRule(("Charcoal",), "Firelighters", 0.55, "summer", 0.03),
    PlantedRule(("Coffee beans",), "Coffee filters", 0.55, "next visit", 0.008),
    PlantedRule(("Sun cream",), "After-sun", 0.60, "next visit", 0.014),
    PlantedRule(("Throat lozenges",), "Vitamins", 0.45, "next visit", 0.012),
    PlantedRule(("Baby formula",), "Baby food", 0.50, "next visit", 0.01),
    PlantedRule(("Cat food",), "Cat food", 0.45, "next visit"),
)
