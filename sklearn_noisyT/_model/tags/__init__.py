"""Several tags a row. Each tag is a problem of two classes: absent is 0, and present is 1.

A *cell* is one tag of one row, and L is the number of tags. A true tag that was left out is
*missing*, and a given tag that is not true is *spurious*. doc/method.rst explains the method.
"""
