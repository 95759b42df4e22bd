"""Load-test a model server through any infermux engine."""
