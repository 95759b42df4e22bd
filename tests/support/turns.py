"""Messages to send."""


def user(content, **fields):
    return {"role": "user", "content": content, **fields}


def weather_talk():
    """Two rounds with a tool `get_weather`, from which a small model learns to call it for the third."""
    history = []
    for number, (city, weather) in enumerate([("Rome", "rainy"), ("Oslo", "cold")]):
        call = {"id": f"call{number}", "function": {"name": "get_weather", "arguments": f'{{"city": "{city}"}}'}}
        history += [
            user(f"Weather in {city}?"),
            {"role": "assistant", "tool_calls": [call]},
            {"role": "tool", "tool_call_id": call["id"], "content": weather},
            {"role": "assistant", "content": f"It is {weather}."},
        ]
    return [*history, user("Weather in Paris?")]
