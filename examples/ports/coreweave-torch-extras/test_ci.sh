source ../helpers.sh
change

change torch/Dockerfile
expect "image=9"
change torch-extras/Dockerfile
expect "image=6 image?=3"
expect "image=2" --set base-image=registry.example.com/team/torch:old
mentions "-old-flash_attn2.8.3"
