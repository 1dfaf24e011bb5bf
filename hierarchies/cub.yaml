# The Semantic Shift Benchmark's split of CUB-200-2011: 100 known species, and easy and hard unknown ones.
# Wah et al., 2011; Vaze et al., 2022. As in published results, the medium classes count as hard.
# The orders and families are those of Chang et al., 2021, with species 084 moved to Charadriiformes.
version: 1
name: cub
source: {kind: cub, root: CUB_200_2011}
levels: [order, family, species]
holdout_sets:
  easy: [
    002.Laysan_Albatross, 005.Crested_Auklet, 007.Parakeet_Auklet, 015.Lazuli_Bunting, 017.Cardinal,
    021.Eastern_Towhee, 034.Gray_crowned_Rosy_Finch, 036.Northern_Flicker, 042.Vermilion_Flycatcher,
    047.American_Goldfinch, 048.European_Goldfinch, 053.Western_Grebe, 055.Evening_Grosbeak, 058.Pigeon_Guillemot,
    069.Rufous_Hummingbird, 076.Dark_eyed_Junco, 087.Mallard, 101.White_Pelican, 106.Horned_Puffin,
    109.American_Redstart, 110.Geococcyx, 114.Black_throated_Sparrow, 139.Scarlet_Tanager, 140.Summer_Tanager,
    149.Brown_Thrasher, 160.Black_throated_Blue_Warbler, 166.Golden_winged_Warbler, 174.Palm_Warbler,
    181.Worm_eating_Warbler, 183.Northern_Waterthrush, 188.Pileated_Woodpecker, 189.Red_bellied_Woodpecker]
  hard: [
    003.Sooty_Albatross, 004.Groove_billed_Ani, 009.Brewer_Blackbird, 011.Rusty_Blackbird, 014.Indigo_Bunting,
    022.Chuck_will_Widow, 023.Brandt_Cormorant, 025.Pelagic_Cormorant, 026.Bronzed_Cowbird, 030.Fish_Crow,
    033.Yellow_billed_Cuckoo, 037.Acadian_Flycatcher, 038.Great_Crested_Flycatcher, 046.Gadwall, 050.Eared_Grebe,
    059.California_Gull, 060.Glaucous_winged_Gull, 061.Heermann_Gull, 063.Ivory_Gull, 064.Ring_billed_Gull,
    066.Western_Gull, 067.Anna_Hummingbird, 072.Pomarine_Jaeger, 074.Florida_Jay, 079.Belted_Kingfisher,
    084.Red_legged_Kittiwake, 086.Pacific_Loon, 091.Mockingbird, 093.Clark_Nutcracker, 097.Orchard_Oriole,
    102.Western_Wood_Pewee, 103.Sayornis, 104.American_Pipit, 105.Whip_poor_Will, 108.White_necked_Raven,
    111.Loggerhead_Shrike, 113.Baird_Sparrow, 115.Brewer_Sparrow, 116.Chipping_Sparrow, 118.House_Sparrow,
    119.Field_Sparrow, 121.Grasshopper_Sparrow, 123.Henslow_Sparrow, 126.Nelson_Sharp_tailed_Sparrow,
    128.Seaside_Sparrow, 129.Song_Sparrow, 131.Vesper_Sparrow, 133.White_throated_Sparrow, 141.Artic_Tern,
    143.Caspian_Tern, 146.Forsters_Tern, 152.Blue_headed_Vireo, 153.Philadelphia_Vireo, 154.Red_eyed_Vireo,
    156.White_eyed_Vireo, 157.Yellow_throated_Vireo, 161.Blue_winged_Warbler, 165.Chestnut_sided_Warbler,
    170.Mourning_Warbler, 171.Myrtle_Warbler, 176.Prairie_Warbler, 182.Yellow_Warbler, 184.Louisiana_Waterthrush,
    186.Cedar_Waxwing, 192.Downy_Woodpecker, 193.Bewick_Wren, 195.Carolina_Wren, 196.House_Wren]
holdout_images: test
val_fraction: 0.1
seed: 0
tree:
  Anseriformes:
    Anatidae: [046.Gadwall, 087.Mallard, 089.Hooded_Merganser, 090.Red_breasted_Merganser]
  Apodiformes:
    Trochilidae: [067.Anna_Hummingbird, 068.Ruby_throated_Hummingbird, 069.Rufous_Hummingbird, 070.Green_Violetear]
  Caprimulgiformes:
    Caprimulgidae: [022.Chuck_will_Widow, 092.Nighthawk, 105.Whip_poor_Will]
  Charadriiformes:
    Alcidae: [
      005.Crested_Auklet, 006.Least_Auklet, 007.Parakeet_Auklet, 008.Rhinoceros_Auklet, 058.Pigeon_Guillemot,
      106.Horned_Puffin]
    Laridae: [
      059.California_Gull, 060.Glaucous_winged_Gull, 061.Heermann_Gull, 062.Herring_Gull, 063.Ivory_Gull,
      064.Ring_billed_Gull, 065.Slaty_backed_Gull, 066.Western_Gull, 084.Red_legged_Kittiwake, 141.Artic_Tern,
      142.Black_Tern, 143.Caspian_Tern, 144.Common_Tern, 145.Elegant_Tern, 146.Forsters_Tern, 147.Least_Tern]
    Stercorariidae: [071.Long_tailed_Jaeger, 072.Pomarine_Jaeger]
  Coraciiformes:
    Alcedinidae: [
      079.Belted_Kingfisher, 080.Green_Kingfisher, 081.Pied_Kingfisher, 082.Ringed_Kingfisher,
      083.White_breasted_Kingfisher]
  Cuculiformes:
    Cuculidae: [
      004.Groove_billed_Ani, 031.Black_billed_Cuckoo, 032.Mangrove_Cuckoo, 033.Yellow_billed_Cuckoo, 110.Geococcyx]
  Gaviiformes:
    Gaviidae: [086.Pacific_Loon]
  Passeriformes:
    Alaudidae: [085.Horned_Lark]
    Bombycillidae: [185.Bohemian_Waxwing, 186.Cedar_Waxwing]
    Cardinalidae: [
      014.Indigo_Bunting, 015.Lazuli_Bunting, 016.Painted_Bunting, 017.Cardinal, 054.Blue_Grosbeak,
      057.Rose_breasted_Grosbeak, 139.Scarlet_Tanager, 140.Summer_Tanager]
    Certhiidae: [028.Brown_Creeper]
    Corvidae: [
      029.American_Crow, 030.Fish_Crow, 073.Blue_Jay, 074.Florida_Jay, 075.Green_Jay, 093.Clark_Nutcracker,
      107.Common_Raven, 108.White_necked_Raven]
    Emberizidae: [076.Dark_eyed_Junco]
    Fringillidae: [
      034.Gray_crowned_Rosy_Finch, 035.Purple_Finch, 047.American_Goldfinch, 048.European_Goldfinch,
      055.Evening_Grosbeak, 056.Pine_Grosbeak]
    Hirundinidae: [135.Bank_Swallow, 136.Barn_Swallow, 137.Cliff_Swallow, 138.Tree_Swallow]
    Icteridae: [
      009.Brewer_Blackbird, 010.Red_winged_Blackbird, 011.Rusty_Blackbird, 012.Yellow_headed_Blackbird, 013.Bobolink,
      026.Bronzed_Cowbird, 027.Shiny_Cowbird, 049.Boat_tailed_Grackle, 088.Western_Meadowlark, 095.Baltimore_Oriole,
      096.Hooded_Oriole, 097.Orchard_Oriole, 098.Scott_Oriole]
    Icteriidae: [020.Yellow_breasted_Chat]
    Laniidae: [111.Loggerhead_Shrike, 112.Great_Grey_Shrike]
    Mimidae: [019.Gray_Catbird, 091.Mockingbird, 149.Brown_Thrasher, 150.Sage_Thrasher]
    Motacillidae: [104.American_Pipit]
    Parulidae: [
      099.Ovenbird, 109.American_Redstart, 158.Bay_breasted_Warbler, 159.Black_and_white_Warbler,
      160.Black_throated_Blue_Warbler, 161.Blue_winged_Warbler, 162.Canada_Warbler, 163.Cape_May_Warbler,
      164.Cerulean_Warbler, 165.Chestnut_sided_Warbler, 166.Golden_winged_Warbler, 167.Hooded_Warbler,
      168.Kentucky_Warbler, 169.Magnolia_Warbler, 170.Mourning_Warbler, 171.Myrtle_Warbler, 172.Nashville_Warbler,
      173.Orange_crowned_Warbler, 174.Palm_Warbler, 175.Pine_Warbler, 176.Prairie_Warbler, 177.Prothonotary_Warbler,
      178.Swainson_Warbler, 179.Tennessee_Warbler, 180.Wilson_Warbler, 181.Worm_eating_Warbler, 182.Yellow_Warbler,
      183.Northern_Waterthrush, 184.Louisiana_Waterthrush, 200.Common_Yellowthroat]
    Passerellidae: [
      021.Eastern_Towhee, 113.Baird_Sparrow, 114.Black_throated_Sparrow, 115.Brewer_Sparrow, 116.Chipping_Sparrow,
      117.Clay_colored_Sparrow, 119.Field_Sparrow, 120.Fox_Sparrow, 121.Grasshopper_Sparrow, 122.Harris_Sparrow,
      123.Henslow_Sparrow, 124.Le_Conte_Sparrow, 125.Lincoln_Sparrow, 126.Nelson_Sharp_tailed_Sparrow,
      127.Savannah_Sparrow, 128.Seaside_Sparrow, 129.Song_Sparrow, 130.Tree_Sparrow, 131.Vesper_Sparrow,
      132.White_crowned_Sparrow, 133.White_throated_Sparrow, 148.Green_tailed_Towhee]
    Passeridae: [118.House_Sparrow]
    Ptilonorhynchidae: [018.Spotted_Catbird]
    Sittidae: [094.White_breasted_Nuthatch]
    Sturnidae: [134.Cape_Glossy_Starling]
    Troglodytidae: [
      193.Bewick_Wren, 194.Cactus_Wren, 195.Carolina_Wren, 196.House_Wren, 197.Marsh_Wren, 198.Rock_Wren,
      199.Winter_Wren]
    Tyrannidae: [
      037.Acadian_Flycatcher, 038.Great_Crested_Flycatcher, 039.Least_Flycatcher, 040.Olive_sided_Flycatcher,
      041.Scissor_tailed_Flycatcher, 042.Vermilion_Flycatcher, 043.Yellow_bellied_Flycatcher, 077.Tropical_Kingbird,
      078.Gray_Kingbird, 102.Western_Wood_Pewee, 103.Sayornis]
    Vireonidae: [
      151.Black_capped_Vireo, 152.Blue_headed_Vireo, 153.Philadelphia_Vireo, 154.Red_eyed_Vireo, 155.Warbling_Vireo,
      156.White_eyed_Vireo, 157.Yellow_throated_Vireo]
  Pelecaniformes:
    Pelecanidae: [100.Brown_Pelican, 101.White_Pelican]
  Piciformes:
    Picidae: [
      036.Northern_Flicker, 187.American_Three_toed_Woodpecker, 188.Pileated_Woodpecker, 189.Red_bellied_Woodpecker,
      190.Red_cockaded_Woodpecker, 191.Red_headed_Woodpecker, 192.Downy_Woodpecker]
  Podicipediformes:
    Podicipedidae: [050.Eared_Grebe, 051.Horned_Grebe, 052.Pied_billed_Grebe, 053.Western_Grebe]
  Procellariiformes:
    Diomedeidae: [001.Black_footed_Albatross, 002.Laysan_Albatross, 003.Sooty_Albatross]
    Procellariidae: [045.Northern_Fulmar]
  Suliformes:
    Fregatidae: [044.Frigatebird]
    Phalacrocoracidae: [023.Brandt_Cormorant, 024.Red_faced_Cormorant, 025.Pelagic_Cormorant]
