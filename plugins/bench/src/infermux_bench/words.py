"""Words so common that a tokenizer is likely to have one token for each."""

_TEXT = """
able about above across act add after again age ago air all allow almost along also always among and animal answer any
area arm around art ask away baby back bad ball bank base bear bed before begin behind best better between big bird
black blue board boat body book both box boy break bring brown build business but buy call can car care carry case cat
cause center change check child city class clear close cold color come common company cost could country course cover
cross cut dark day deep develop direct dog door down draw dream drive dry during each early earth east easy eat edge
end enough even ever every example eye face fact fall family far farm fast father feel few field figure fill final find
fine fire first fish five floor fly follow food foot force forest form four free friend from front full game garden get
girl give glass gold good great green ground group grow half hand happy hard have head hear heart heat heavy help here
high hill history hold home hope horse hot hour house how idea island job join just keep key kind king know lake land
language large last late law lead learn leave left less letter level life light like line list little live long look
lot love low machine main make man many map mark market matter mean measure meet metal middle might mind minute money
month moon more morning most mother mountain move much music must name nation near need never new next night north note
now number ocean off office often oil old once only open order other our out over own page paper part party pass past
pay people person picture piece place plan plant play point power press problem public pull put question quick rain
reach read ready real reason record red rest right river road rock room round rule run safe same sand say school
science sea season second see send serve set shape ship short show side sign simple size sky sleep slow small snow soft
some song soon sound south space speak special speed spring stand star start state stay step still stone stop story
street strong study such summer sun sure system table take talk teacher team tell test than thing think three through
time today together top town travel tree true try turn two under unit until use usual value very view voice wait walk
wall want warm watch water wave way weather week weight well west wheel where while white whole wide wild wind window
winter with woman wood word work world write year yellow young
"""
WORDS = tuple(_TEXT.split())
