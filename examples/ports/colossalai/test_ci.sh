source ../helpers.sh
change examples/{language/gpt,language/bert,images/vit}/test_ci.sh

change examples/language/gpt/train.py
expect "example=1 ext=1"
mentions language/gpt
change examples/language/README.md
expect ""
change colossalai/kernel/norm.cu
expect "example=3 ext=1"
