SCHEMA = "abrun.result/1"
