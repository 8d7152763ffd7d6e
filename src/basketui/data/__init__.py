"""Loads files and tables into integer baskets, and reads back the source lines behind them."""
