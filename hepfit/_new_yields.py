from hepfit.studies.yields import YieldTable, yield_table

__all__ = ["YieldTable", "yield_table"]
