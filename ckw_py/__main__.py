import sys

from ckw_py.cli import main

sys.exit(main())
