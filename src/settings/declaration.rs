//! How a setting is declared.

pub(super) const OWN_PREFIX: &str = "JOB_PROCESSOR_";

#[derive(Debug, Clone)]
pub struct Setting {
    /// The name in the file, as `section.name`.
    pub key: String,
    /// Names that other software gave it, strongest first.
    pub inherited_variables: Vec<&'static str>,
    /// Empty if there is none.
    pub default: &'static str,
    /// What may be shown of a value that can hold a secret.
    pub(super) shown: Option<fn(&str) -> Option<String>>,
}

impl Setting {
    pub(super) fn own_variable(&self) -> String {
        format!("{OWN_PREFIX}{}", self.key.replace('.', "_").to_uppercase())
    }

    /// The environment variables that set it, strongest first.
    pub fn variables(&self) -> Vec<String> {
        let inherited = self.inherited_variables.iter().map(|&name| name.into());
        [self.own_variable()].into_iter().chain(inherited).collect()
    }
}

/// Makes each section's struct, its `read`, and the list `declared()`, from lines of this form:
///
/// ```text
/// field: Type = parser, "key" = "default", or "INHERITED_VARIABLE" or …, shown by function;
/// ```
///
/// All that follows the key is optional. A field after `..` is no setting, and starts empty.
macro_rules! sections {
    ($(
        $(#[$attribute:meta])*
        $section:ident {
            $($visibility:vis $field:ident: $type:ty = $parse:expr, $key:literal $(= $default:literal)?
                $(, $(or $variable:literal)+)? $(, shown by $shown:expr)?;)*
            $(.. $other:ident: $other_type:ty;)?
        }
    )*) => {
        $(
            $(#[$attribute])*
            pub struct $section {
                $($visibility $field: $type,)*
                $($other: $other_type,)?
            }

            impl $section {
                fn read(sources: &Sources) -> Result<Self, SettingError> {
                    Ok(Self {
                        $($field: sources.parse($key, $parse)?,)*
                        $($other: Default::default(),)?
                    })
                }
            }
        )*

        fn declared() -> Vec<Setting> {
            vec![$($(Setting {
                key: $key.into(),
                inherited_variables: vec![$($($variable),+)?],
                default: concat!($($default)?),
                shown: None $(.or(Some($shown as fn(&str) -> _)))?,
            },)*)*]
        }
    };
}
pub(super) use sections;
