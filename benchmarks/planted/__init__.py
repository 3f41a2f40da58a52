"""How many planted mistakes `ckw_py.testing.check` finds, with its defaults and Oclgrind."""
