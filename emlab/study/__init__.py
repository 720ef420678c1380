"""Config -> trials -> records: simulation studies that compare backends."""
